"""What scripts rely on: run, check, info, compare, their exit statuses and their files."""

import json
import os
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command_line import (
    CASE,
    RECORDED,
    bits,
    generate,
    lastbit,
    load,
    refusal,
    reports,
    same,
    save,
    words,
)


def test_info():
    info = json.loads(lastbit("info --json").stdout)
    assert info["version"] == lastbit("--version").stdout.strip()
    assert "scalar" in info["backends"]
    assert bool(info["targets"]) == ("simd" in info["backends"])
    assert {path.name.split("-")[0] for path in RECORDED.iterdir()} <= set(info["ops"])


def test_one_flipped_bit_fails_in_every_exact_output():
    os.mkdir("flipped")
    expected = {}
    for path in RECORDED.glob("*-bf16.safetensors"):
        tensors, metadata = load(path)
        inexact = json.loads(metadata.get("inexact", "[]"))
        for name, array in tensors.items():
            if name.startswith("in.") or name[4:] in inexact or array.size == 0:
                continue
            changed = array.copy()
            index = np.argwhere(np.isfinite(array))[-1]
            bits(changed)[tuple(index)] ^= 1
            target = f"flipped/{name}-{path.name}"
            save(target, {**tensors, name: changed}, metadata)
            expected[target] = [(name[4:], 1, index.tolist())]
    result = json.loads(lastbit("check flipped --json --brief", status=1).stdout)
    assert len(expected) > 40
    assert expected == {
        case["path"]: [
            (tensor["name"], tensor["differing"], tensor["worst"]["index"])
            for tensor in case["tensors"]
            if not tensor["passed"]
        ]
        for case in result["cases"]
    }


@pytest.mark.parametrize("path", sorted(RECORDED.glob("*-f16.safetensors")), ids=lambda p: p.stem)
def test_run_completes_a_case_from_its_inputs(path):
    tensors, metadata = load(path)
    save(CASE, {k: v for k, v in tensors.items() if k.startswith("in.")}, metadata)
    lastbit(f"run {CASE} -o result.safetensors")
    result, written = load("result.safetensors")
    assert (written["format"], written["op"]) == ("lastbit-case-1", metadata["op"])
    assert json.loads(written["params"]) == json.loads(metadata["params"])
    inexact = json.loads(metadata["inexact"])
    for name, array in tensors.items():
        assert name[4:] in inexact or same(result[name], array), name


def test_run_may_overwrite_its_own_case():
    generate("causal_conv1d_update")
    before = load(CASE)[0]
    lastbit(f"run {CASE} -o {CASE}")
    assert all(same(array, before[name]) for name, array in load(CASE)[0].items())


@pytest.mark.parametrize("suffix", ["safetensors", "npz", "h"])
def test_a_failed_run_leaves_nothing_and_damages_nothing(suffix):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    generate("swiglu")
    old = Path(f"old.{suffix}")
    old.write_text("precious")
    for target in (old, f"new.{suffix}"):
        assert "math" in refusal(f"run {CASE} --math wrong -o {target}")
        refusal(f"run {CASE} -o {target}", preexec_fn=fill_the_disk)
    assert "cannot write" in refusal(f"run {CASE} -o missing/new.{suffix}")
    assert old.read_text() == "precious"
    assert sorted(os.listdir()) == [CASE, old.name]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "subcommand"),
        ("frobnicate", "frobnicate"),
        ("check", "expected cases"),
        ("check missing", "missing"),
        ("check empty", "got none"),
        (f"run {CASE}", "--output"),
        (f"check {CASE} --backend tpu", "--backend"),
        (f"check {CASE} --target mmx", "--target"),
        (f"check {CASE} --threads 0", "--threads"),
        (f"check {CASE} --threads many", "--threads"),
        (f"check {CASE} --eps 1", "eps"),
        (f"check {CASE} --inexact z", "'z'"),
        (f"check {CASE} --tolerance -1", "tolerance"),
        (f"check --op gelu {CASE}", "gelu"),
        (f"check {CASE} --out y={CASE}:in.x", "y: expected"),
        (f"compare {CASE}:in.x {CASE}:out.y", "[8, 200]"),
        (f"compare {CASE}:z {CASE}", "'z'"),
    ],
)
def test_bad_usage(command, cause):
    generate("swiglu")
    os.mkdir("empty")
    assert cause in refusal(command)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": "lastbit-case-2"}, "format"),
        ({"op": "gelu"}, "gelu"),
        ({"params": "{}"}, "eps"),
        ({"params": '{"eps": "small"}'}, "eps"),
        ({"params": '{"eps": 1e-6, "epsilon": 1}'}, "epsilon"),
        ({"params": "[]"}, "params"),
        ({"params": "[" * 100000}, "depth"),
        ({"inexact": '"q"'}, "inexact"),
        ({"tolerance": "nan"}, "tolerance"),
    ],
)
def test_bad_metadata(change, cause):
    tensors = generate("rms_rope")
    save(CASE, tensors, {**load(CASE)[1], **change})
    assert cause in refusal(f"check {CASE}")


def test_a_case_without_outputs_does_not_pass():
    save(CASE, {"in.x": generate("swiglu")["in.x"]}, load(CASE)[1])
    assert "expected an output" in refusal(f"check {CASE}")


def test_a_small_case_cannot_ask_for_a_huge_output():
    generate("silu_pad_frames")
    save(CASE, {"in.x": load(CASE)[0]["in.x"]}, load(CASE)[1])
    assert "--max-bytes" in refusal(f"run {CASE} --front 100000000 -o out.safetensors")


def test_check_goes_on_after_a_damaged_case():
    generate("swiglu")
    Path("broken.safetensors").write_bytes(b"?")
    result = json.loads(lastbit("check . --json", status=2).stdout)
    assert (result["passed"], result["failed"], result["errors"]) == (1, 0, 1)


def test_loose_tensors_with_options_as_flags():
    tensors = generate("causal_conv1d --dtype f16 --with bias,initial_state --activation silu")
    for name, array in tensors.items():
        np.save(name.split(".")[1], array)
    np.save("weight", tensors["in.weight"].T)
    call = "--op causal_conv1d --transpose weight x.npy weight.npy bias.npy initial_state.npy"
    for spelling in ("silu", "SiLU", "swish"):
        lastbit(f"check {call} --activation {spelling} --out y=y.npy --out final_state.npy")
    lastbit(f"check {call} --out y=y.npy", status=1)
    lastbit(f"run {call} --activation silu -o result.safetensors")
    assert same(load("result.safetensors")[0]["out.y"], tensors["out.y"])
    assert "weight" in refusal("run --op causal_conv1d --in x=x.npy -o result.safetensors")


def test_compare_pairs_tensors_by_name():
    tensors = generate("gdn_gating --dtype f16")
    np.save("g.npy", tensors["out.g"])
    save("both.safetensors", {"g": tensors["out.g"], "beta_out": tensors["in.b"]})
    assert list(reports(f"compare g.npy {CASE}", status=0)) == ["g"]
    assert len(reports(f"compare {CASE} {CASE}", status=0)) == 6
    found = reports(f"compare both.safetensors {CASE}")
    assert (found["g"]["passed"], found["beta_out"]["passed"]) == (True, False)
    os.rename("g.npy", "unknown.npy")
    assert "FILE:KEY" in refusal(f"compare unknown.npy {CASE}")
    lastbit(f"compare unknown.npy {CASE}:out.g")


def test_compare_does_not_pass_a_missing_result():
    tensors = generate("gdn_gating")
    inputs = {name: array for name, array in tensors.items() if name.startswith("in.")}
    save("inputs.safetensors", inputs, load(CASE)[1])
    save("one.safetensors", {"g": tensors["out.g"]})
    save("two.safetensors", {"g": tensors["out.g"], "beta_out": tensors["out.beta_out"]})
    assert "one file only" in refusal(f"compare inputs.safetensors {CASE}")
    assert "'beta_out'" in refusal("compare one.safetensors two.safetensors")
    assert "'out.beta_out'" in lastbit(f"compare one.safetensors {CASE}").stderr


def test_a_switch_does_not_swallow_the_path_after_it():
    generate("gated_delta_rule --l2norm")
    lastbit(f"check --l2norm {CASE}")
    lastbit(f"check --l2norm=false {CASE}", status=1)


@pytest.mark.parametrize("op", json.loads(lastbit("info --json").stdout)["ops"])
@pytest.mark.parametrize("backend", ["scalar", "automatic"])
def test_empty_tensors_of_a_vast_shape_take_no_time(op, backend):
    tensors = generate(f"{op} --shape 1,0")
    vast = {
        name: np.empty((2**30, *array.shape[1:]), array.dtype)
        if array.shape[1:2] == (0,)
        else array
        for name, array in tensors.items()
        if name.startswith("in.")
    }
    if op in ("row_sum", "reduce"):  # Empty rows have sums, and those would be vast.
        vast["in.x"] = vast["in.x"][..., None]
    save(CASE, vast, load(CASE)[1])
    command = words(f"run {CASE} --backend {backend} -o result.safetensors")
    result = subprocess.run(
        command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (2, 2)), check=False
    )
    assert result.returncode in (0, 2)
