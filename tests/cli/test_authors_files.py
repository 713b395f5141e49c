"""Tensors with the names, shapes and dtypes that kernel authors save them in."""

import json

import ml_dtypes
import numpy as np
import pytest
from command_line import BF16, CASE, generate, lastbit, load, refusal, reports, same, save

CONV = "causal_conv1d --with bias,initial_state --activation silu"
PASSED = "1 passed, 0 failed"


def loose(recipe, change=lambda name, array: array, names=None):
    """Writes the case's tensors to one plain file, and returns them."""
    tensors = {key.partition(".")[2]: array for key, array in generate(recipe).items()}
    save("loose.safetensors", {(names or {}).get(n, n): change(n, x) for n, x in tensors.items()})
    return tensors


def widened(_name, array):
    return array.astype(np.float32)


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
@pytest.mark.parametrize(
    ("recipe", "flags"),
    [
        ("swiglu", ""),
        ("residual", ""),
        ("residual --parameter-dtype f32", ""),
        ("cast_rope", ""),
        ("softmax", ""),
        ("matmul --with bias", ""),
        (CONV, "--activation silu"),
        ("gated_delta_rule --with initial_state", ""),
    ],
)
def test_tensors_saved_through_float32_read_as_the_clean_ones(recipe, flags, dtype):
    loose(f"{recipe} --dtype {dtype}", widened)
    command = f"check --op {recipe.split()[0]} loose.safetensors {flags}"
    result = lastbit(command)
    assert PASSED in result.stdout
    assert "note: read as" in result.stderr
    assert lastbit(f"{command} --dtype {dtype}").stderr == ""


@pytest.mark.parametrize("recipe", ["swiglu", "matmul", "cast_rope --dtype f32"])
def test_a_widened_output_is_checked_against_a_case(recipe):
    y = generate(recipe)["out.y"].astype(np.float32)
    np.save("y.npy", y)
    assert reports(f"check {CASE} --out y=y.npy", status=0)["y"]["dtype"] == "bf16"
    lastbit(f"compare y.npy {CASE}")
    y[..., 0] = 1
    np.save("y.npy", y)
    assert reports(f"check {CASE} --out y=y.npy")["y"]["differing"] == y[..., 0].size


def test_a_float32_kernel_that_rounds_to_bf16_still_fails():
    y = generate("swiglu --dtype f32")["out.y"].astype(BF16).astype(np.float32)
    np.save("y.npy", y)
    assert reports(f"check {CASE} --out y=y.npy")["y"]["dtype"] == "f32"
    tensors, metadata = generate("matmul"), load(CASE)[1]
    np.save("y.npy", tensors["out.y"].astype(np.float32))
    save(CASE, tensors | {"out.y": np.load("y.npy")}, metadata)
    assert reports(f"check {CASE} --out y=y.npy")["y"]["dtype"] == "f32"


def test_widened_inputs_alone_are_ambiguous():
    tensors = generate("swiglu")
    np.save("x.npy", tensors["in.x"].astype(np.float32))
    assert "--dtype bf16" in lastbit("run --op swiglu --in x.npy -o y.npy").stderr
    assert np.load("y.npy").dtype == np.float32
    assert PASSED in lastbit("check --op swiglu --in x.npy --out y.npy").stdout
    lastbit("run --op swiglu --in x.npy --dtype bfloat16 -o y.npy")
    assert same(np.load("y.npy").view(BF16), tensors["out.y"])
    np.save("x.npy", np.full((2, 8), 0.1, np.float32))
    assert "--dtype: x: expected values that bf16" in refusal(
        "run --op swiglu x.npy --dtype bf16 -o y.npy"
    )


@pytest.mark.parametrize(
    ("recipe", "flags", "names"),
    [
        ("swiglu", "--op silu_and_mul", {"x": "X", "y": "out"}),
        ("swiglu --with gate", "--op SwiGLU", {"value": "up", "y": "Output"}),
        (CONV, "--op causal_conv1d --Activation SiLU", {"initial_state": "initial_states"}),
        ("gated_delta_rule --with initial_state", "--op gated_delta_rule --inexact o",
         {"initial_state": "h0", "y": "o", "final_state": "ht", "q": "Q"}),
        ("selective_scan --with D", "--op selective_scan", {"x": "u", "dt": "delta", "A": "a"}),
    ],
)  # fmt: skip
def test_other_spellings_mean_the_same(recipe, flags, names):
    tensors = loose(recipe, names=names)
    found = reports(f"check loose.safetensors {flags}", status=0)
    assert found.keys() == {"y", "final_state"} & tensors.keys()
    assert reports(
        f"check {CASE} --out {names.get('y', 'Y')}=loose.safetensors", status=0
    ).keys() == {"y"}


def test_a_case_file_may_use_other_spellings_but_not_two_for_one_name():
    tensors, metadata = generate(CONV), load(CASE)[1]
    params = {key.capitalize(): value for key, value in json.loads(metadata["params"]).items()}
    tensors["in.X"] = tensors.pop("in.x")
    save(CASE, tensors, metadata | {"params": json.dumps(params)})
    assert PASSED in lastbit(f"check {CASE}").stdout
    save(CASE, tensors | {"in.x": tensors["in.X"]}, metadata)
    assert "in.x is given twice" in refusal(f"check {CASE}")
    save(CASE, tensors, metadata | {"params": '{"activation": "silu", "ACT": "relu"}'})
    assert "activation is given twice" in refusal(f"check {CASE}")


@pytest.mark.parametrize("shape", ["D=48,W=4", "D=4,W=4", "D=1,W=3"])
@pytest.mark.parametrize("flags", ["", "--transpose weight"])
def test_a_conv1d_weight_is_read(shape, flags):
    loose(f"causal_conv1d --shape {shape}", lambda n, x: x.T[:, None] if n == "weight" else x)
    assert PASSED in lastbit(f"check --op causal_conv1d loose.safetensors {flags}").stdout


def test_a_weight_in_two_axes_needs_its_flag():
    loose("causal_conv1d", lambda name, array: array.T if name == "weight" else array)
    assert "--transpose" in refusal("check --op causal_conv1d loose.safetensors")


@pytest.mark.parametrize(
    ("recipe", "shape"),
    [
        ("cast_rope", (5, 64)),
        ("cast_rope", (1, 5, 64)),
        ("cast_rope", (5, 1, 64)),
        ("cast_rope --shape Bc=2", (2, 5, 64)),
        ("cast_rope --shape Bc=2", (2, 1, 5, 64)),
        ("cast_rope --shape B=5", (5, 64)),
        ("cast_rope --shape T=1,Bc=2", (2, 1, 64)),
        ("rope", (7, 32)),
        ("rope --shape Bc=2", (2, 7, 1, 32)),
    ],
)
def test_tables_are_read_without_their_axes_of_one(recipe, shape):
    loose(recipe, lambda name, array: array.reshape(shape) if name in ("cos", "sin") else array)
    assert PASSED in lastbit(f"check --op {recipe.split()[0]} loose.safetensors").stdout


def test_full_width_tables_get_their_flag_named():
    loose("rope --shape F=64 --full-width", lambda n, x: x[0] if n in ("cos", "sin") else x)
    assert "--full_width" in refusal("check --op rope loose.safetensors")
    assert PASSED in lastbit("check --op rope loose.safetensors --full_width").stdout


@pytest.mark.parametrize("shape", [(-1,), (10, 3, 64), (2, 5, 192)])
def test_an_output_may_have_axes_merged(shape):
    save("y.safetensors", {"y": generate("cast_rope")["out.y"].reshape(shape)})
    assert reports(f"check {CASE} --out y.safetensors", status=0)["y"]["shape"] == [2, 5, 3, 64]


def test_an_output_with_axes_in_another_order_needs_its_layout():
    y = np.ascontiguousarray(generate("cast_rope")["out.y"].swapaxes(1, 2))
    save("y.safetensors", {"y": y})
    y.tofile("y.bin")
    assert "--layout" in refusal(f"check {CASE} --out y.safetensors")
    for file in ("y.safetensors", "y.bin"):
        assert PASSED in lastbit(f"check {CASE} --out y={file} --layout y=0213").stdout
    for order in ("0212", "021", "BHTD"):
        assert "--layout: y: expected an order" in refusal(
            f"check {CASE} --out y=y.bin --layout y={order}"
        )
    assert "--layout: there is no tensor 'z'" in refusal(f"check {CASE} --layout z=01")


def test_a_raw_dump_of_the_expected_size_is_read():
    tensors = generate(CONV)
    tensors["in.x"].tofile("x.raw")
    for array in (tensors["out.y"], tensors["out.y"].astype(np.float32)):
        array.tofile("y.bin")
        assert PASSED in lastbit(f"check {CASE} --in x=x.raw --out y=y.bin").stdout
    tensors["out.y"].ravel()[1:].tofile("y.bin")
    assert "bf16 [2, 37, 48], expected 7104 bytes, got 7102" in refusal(
        f"check {CASE} --out y=y.bin"
    )
    assert "gives its shape" in refusal("run --op swiglu --in x=x.raw -o y.npy")
    tensors["out.y"].tofile("y.npy")
    assert "raw dump" not in refusal(f"check {CASE} --out y=y.npy")


def test_run_writes_one_output_in_the_authors_layout():
    tensors = generate(f"{CONV} --dtype f32")
    assert "--only" in refusal(f"run {CASE} -o y.npy")
    lastbit(f"run {CASE} --only final_states -o state.npy")
    assert same(np.load("state.npy"), tensors["out.final_state"])
    inputs = {key: array for key, array in tensors.items() if key.startswith("in.")}
    save("mine.safetensors", inputs | {"in.x": tensors["in.x"].swapaxes(1, 2)})
    command = "run --op causal_conv1d mine.safetensors --activation silu --transpose x"
    lastbit(f"{command},y --only y -o y.npy")
    assert same(np.load("y.npy"), tensors["out.y"].swapaxes(1, 2))
    lastbit(f"{command} --layout y=120 --only out -o y.bin")
    assert same(np.fromfile("y.bin", np.float32), tensors["out.y"].transpose(1, 2, 0).ravel())
    assert "--only" in refusal(f"{command} --only dx -o y.npy")


def test_run_gives_y_the_dtype_that_is_asked_for():
    x = np.float32([[0.3, 464, -17]])
    np.save("x.npy", x)
    lastbit("run --op cast x.npy --output-dtype e4m3 -o y.npy")
    assert np.load("y.npy").tobytes() == x.astype(ml_dtypes.float8_e4m3fn).tobytes()
    message = refusal("run --op softmax x.npy --output-dtype e4m3 -o y.npy")
    assert "--output-dtype: softmax: y: expected f32, f16 or bf16, got e4m3" in message


@pytest.mark.parametrize("shape", [(), (1,)])
def test_a_whole_tensors_scale_needs_no_axes(shape):
    loose("matmul --scaling tensor", lambda name, x: x.reshape(shape) if "scale" in name else x)
    assert PASSED in lastbit("check --op matmul loose.safetensors --scaling tensor").stdout
