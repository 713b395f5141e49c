"""`check` names slips of layout, indexing and options, and passes the kernels without them."""

import resource
import time

import numpy as np
import pytest
import slipped_kernels as kernels
from command_line import CASE, bits, check_output, generate, lastbit, load, refusal, reports, save

CONV = "causal_conv1d --with bias,initial_state --activation silu --shape"
DELTA = "gated_delta_rule --with initial_state --shape"
ROTARY = ["--tables model --shape 2,5,3,64", "--tables model --shape 1,9,2,80,48"]
RECIPES = {
    kernels.swiglu: ["swiglu --shape 8,200", "swiglu --shape 33,77"],
    kernels.cast_rope: [f"cast_rope {shape}" for shape in ROTARY],
    kernels.rms_rope: [f"rms_rope --values small {shape},Hk=0" for shape in ROTARY],
    kernels.rope: ["rope --tables model", "rope --shape 1,4,5,40,12"],
    kernels.conv: [f"{CONV} 2,37,48,4", f"{CONV} 1,9,33,3"],
    kernels.delta_rule: [f"{DELTA} 2,19,2,32,32,4", f"{DELTA} 1,40,3,24,16,6"],
    kernels.matmul: ["matmul --shape 16,64,48", "matmul --shape 5,33,33,2"],
    kernels.rms_norm: [
        f"rms_norm --with weight --values small --shape {s}" for s in ("16,200", "3,77")
    ],
}

# The kernel, its slips, the output, the names of the cause, and words of its description.
SLIPS = [
    (kernels.swiglu, "swapped", "y", "swapped_inputs", "gate and value swapped"),
    (kernels.swiglu, "interleaved", "y", "interleaved_axis", "x is read"),
    (kernels.swiglu, "tail", "y", "unwritten_output", "never written at channel"),
    (kernels.swiglu, "last_rows", "y", "unwritten_output", "never written at row"),
    (kernels.swiglu, "tripled", "y", "constant_factor", "factor 3"),
    *[
        row
        for kernel, name in ((kernels.cast_rope, "y"), (kernels.rms_rope, "q"), (kernels.rope, "y"))
        for row in (
            (kernel, "sine", name, "negated_input", "sin has the opposite sign"),
            (kernel, "late", name, "shifted_axis", "cos and sin are read shifted by one"),
            (kernel, "early", name, "shifted_axis", "index - 1"),
            (kernel, "heads_first", name, "transposed_axes", "written with the token and head"),
        )
    ],
    (kernels.cast_rope, "pairs", "y", "interleaved_axis", "neighbouring pairs in place of"),
    (kernels.rms_rope, "pairs", "q", "interleaved_axis", "neighbouring pairs in place of"),
    (kernels.rope, "pairs", "y", "other_option", "interleaved is true"),
    (kernels.rms_rope, "eps", "q", "other_option", "eps is 1e-05"),
    (kernels.conv, "flipped", "y", "flipped_axis", "weight is read with the tap axis"),
    (kernels.conv, "reads_early", "y", "shifted_axis", "initial_state is read shifted"),
    (kernels.conv, "writes_early", "final_state", "shifted_axis", "final_state is written shifted"),
    (kernels.conv, "linear", "y", "other_option", "activation is identity"),
    (kernels.conv, "no_bias", "y", "dropped_bias", "left out"),
    (kernels.delta_rule, "reads_transposed", "y", "transposed_axes", "initial_state is read"),
    (kernels.delta_rule, "writes_transposed", "final_state", "transposed_axes", "is written"),
    (kernels.delta_rule, "cyclic", "y", "head_grouping", "reads head j mod"),
    (kernels.delta_rule, "cyclic", "final_state", "head_grouping", "reads head j mod"),
    (kernels.delta_rule, "unscaled", "y", "other_option", "scale is 1"),
    (kernels.delta_rule, "late_decay", "y", "decay_after_update", "after the update"),
    (kernels.delta_rule, "bf16_state", "final_state", "bf16_state", "bf16"),
    (kernels.matmul, "b_transposed", "y", "transposed_axes", "b is read"),
    (kernels.rms_norm, "unweighted", "y", "ignored_input", "weight is ignored"),
    (kernels.rms_norm, "eps", "y", "other_option", "eps is 1e-05"),
]  # fmt: skip


def checked(outputs, flags="", status=1):
    save("mine.safetensors", outputs)
    command = f"check {CASE} --out mine.safetensors --search-seconds 60 {flags}"
    return reports(command, status=status)


def has_cause(report, names, words=""):
    return any(
        {*names.split()} <= {part["name"] for part in cause} and words in cause[0]["description"]
        for cause in report["causes"]
    )


@pytest.mark.parametrize(("shape", "dtype"), [(0, "bf16"), (1, "bf16"), (0, "f32"), (1, "f16")])
@pytest.mark.parametrize("row", SLIPS, ids=lambda row: f"{row[0].__name__}-{row[1]}-{row[2]}")
def test_a_slip_is_named(row, shape, dtype):
    kernel, slips, output, names, words = row
    outputs = kernel(generate(f"{RECIPES[kernel][shape]} --dtype {dtype}"), slips.split())
    report = checked({output: outputs[output]})[output]
    assert has_cause(report, names, words), report["causes"]
    assert len(report["causes"]) <= 4
    assert (report["match"]["kind"] == "exact") == (report["match"]["differing"] == 0)


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32"])
@pytest.mark.parametrize("shape", [0, 1])
@pytest.mark.parametrize("kernel", RECIPES, ids=lambda kernel: kernel.__name__)
def test_a_kernel_without_slips_passes(kernel, shape, dtype):
    outputs = kernel(generate(f"{RECIPES[kernel][shape]} --dtype {dtype}"), ["half"])
    found = checked(outputs, f"--inexact {','.join(outputs)}", status=0)
    assert found.keys() == outputs.keys()


@pytest.mark.parametrize("recipe", RECIPES[kernels.swiglu])
def test_a_slip_is_named_together_with_a_rounding(recipe):
    report = checked(kernels.swiglu(generate(recipe), ["swapped", "truncated"]))["y"]
    assert has_cause(report, "swapped_inputs truncated_store")


def test_two_inputs_and_two_halves_are_swapped():
    tensors = generate("swiglu --with gate")
    x = np.concatenate([tensors["in.value"], tensors["in.gate"]], -1)
    assert has_cause(checked(kernels.swiglu({"in.x": x}, []))["y"], "swapped_inputs", "and value")
    y = np.roll(tensors["out.y"], 100, -1)
    assert has_cause(checked({"y": y})["y"], "swapped_halves", "y is written")


def test_every_kind_of_slip_is_tested():
    listed = [line.split()[0] for line in lastbit("explain").stdout.splitlines()]
    tested = {row[3] for row in SLIPS} | {"swapped_halves", "half_table"}
    assert {*listed[listed.index("swapped_inputs") :]} <= tested


@pytest.mark.parametrize("slips", ["half", "half sine", "pairs"])
def test_a_kernel_that_reads_half_of_random_tables_is_told_of_model_tables(slips):
    report = checked(kernels.cast_rope(generate("cast_rope"), slips.split()))["y"]
    assert has_cause(report, "half_table")
    assert len(report["causes"][0]) == (1 if slips == "half" else 2)
    assert "--tables model" in report["causes"][0][-1]["description"]


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_the_report_says_which_kind_of_match_a_cause_is(dtype):
    tensors = generate(f"{RECIPES[kernels.delta_rule][0]} --dtype {dtype}")
    found = checked(kernels.delta_rule(tensors, ["bf16_state"]), "--inexact final_state")
    assert all(has_cause(report, "bf16_state") for report in found.values())
    match = checked(kernels.delta_rule(tensors, ["cyclic"]))["final_state"]["match"]
    assert match["kind"] == "tolerance"
    assert 0 < match["differing"] <= match["checked"] == tensors["out.final_state"].size
    assert (
        "within the tolerance" in lastbit(f"check {CASE} --out mine.safetensors", status=1).stdout
    )


@pytest.mark.parametrize("size", [1e-6, 1e-3, 0.1, 10])
@pytest.mark.parametrize("kernel", RECIPES, ids=lambda kernel: kernel.__name__)
def test_noise_of_any_size_has_no_cause(kernel, size):
    random = np.random.default_rng(1)
    outputs = kernel(generate(f"{RECIPES[kernel][0]} --dtype f32"), [])
    name, array = next(iter(outputs.items()))
    noise = max(size, 0.01 * (array.itemsize == 2)) * random.standard_normal(array.shape)
    assert checked({name: (array * (1 + noise)).astype(array.dtype)})[name]["causes"] == []


def test_a_slip_with_noise_past_the_tolerance_is_not_named():
    y = kernels.swiglu(generate("swiglu --dtype f32"), ["swapped"])["y"]
    y[3, 5] += 0.01
    assert checked({"y": y})["y"]["causes"] == []


def test_a_slip_in_a_long_scan_is_found_without_running_its_model_to_the_end():
    tensors = generate(f"{DELTA} 1,400,2,128,128,4 --l2norm=false")
    found = checked(kernels.delta_rule(tensors, ["cyclic"]))
    assert all(has_cause(report, "head_grouping") for report in found.values())


def test_a_search_ends_in_its_time_and_says_what_it_left():
    y = generate("gated_delta_rule --shape 1,6400,1,128 --l2norm")["out.y"]
    bits(y)[0, -1, 0, 5] ^= 1
    began = time.monotonic()
    report = check_output("y", y, "--search-seconds 0.5")
    assert time.monotonic() - began < 20  # Without a limit, it takes minutes.
    assert report["causes"] == []
    assert report["search_cut_short"]
    assert any("variants" in part for part in report["untried"])
    text = lastbit(f"check {CASE} --out mine.safetensors --search-seconds 0", status=1).stdout
    assert "allow more with --search-seconds" in text
    assert "--search-seconds: expected at least 0" in refusal(f"check {CASE} --search-seconds -1")


def huge_state(size):
    """Writes a case of one token whose state has size^2 entries."""
    generate("gated_delta_rule --shape 1,1,1,4")
    tensors, metadata = load(CASE)
    del tensors["out.final_state"]
    for name in ("in.q", "in.k", "in.v", "out.y"):
        tensors[name] = np.resize(tensors[name], (1, 1, 1, size))
    tensors["out.y"][..., ::3] = 1
    save(CASE, tensors, metadata)


def in_a_gigabyte():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))


def test_a_small_case_with_a_huge_state_is_reported_in_little_memory():
    huge_state(8192)
    result = lastbit(f"check {CASE} --threads 1", status=1, preexec_fn=in_a_gigabyte, timeout=60)
    assert "not tried" in result.stdout


@pytest.mark.parametrize("command", ["check", "run -o out.safetensors"])
def test_an_oversized_case_is_refused_at_once(command):
    huge_state(1 << 17)
    assert "--max-bytes" in refusal(f"{command} {CASE}", preexec_fn=in_a_gigabyte, timeout=20)
    unlimited = f"{command} {CASE} --max-bytes {1 << 50}"
    message = refusal(unlimited, preexec_fn=in_a_gigabyte, timeout=20)
    assert "out of memory" in message or "bytes from the heap, got none" in message


@pytest.mark.parametrize("op", ["rms_rope", "rms_norm", "layer_norm", "fused_rms_norm"])
def test_the_suite_shows_a_wrong_eps_in_every_dtype(op):
    lastbit(f"gen --suite {op} -o goldens")
    for dtype in ("bf16", "f16", "f32"):
        outputs = "q,k" if op == "rms_rope" else "y"
        command = (
            f"check --eps 3e-5 --inexact {outputs} --brief goldens/{op}-small-{dtype}.safetensors"
        )
        assert not reports(command)[outputs[0]]["passed"]


@pytest.mark.parametrize(
    ("recipe", "repeated"),
    [
        ("cast_rope", lambda angles: np.tile(angles, 2)[:, None]),
        ("rope", lambda angles: angles),
        ("rope --shape F=64 --full-width", lambda angles: np.tile(angles, 2)),
        ("rope --shape F=64 --full-width --interleaved", lambda angles: np.repeat(angles, 2, -1)),
    ],
)
def test_model_tables_have_a_models_angles(recipe, repeated):
    tensors = generate(f"{recipe} --shape T=9 --tables model --dtype f32")
    angles = repeated(np.arange(9)[:, None] * 10000.0 ** (-np.arange(32) / 32))
    assert np.allclose(tensors["in.cos"][0], np.cos(angles), atol=1e-5)
    assert np.allclose(tensors["in.sin"][0], np.sin(angles), atol=1e-5)
    assert "--tables=model" in load(CASE)[1]["origin"]
    assert "cos and sin" in refusal("gen swiglu --tables model -o other.safetensors")
