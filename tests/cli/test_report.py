import json
import xml.etree.ElementTree as xml
from pathlib import Path

import faulty_kernels as kernels
import numpy as np
import pytest
from command_line import (
    BF16,
    CASE,
    bits,
    check_output,
    generate,
    lastbit,
    load,
    peak_memory,
    refusal,
    reports,
    save,
)


def compared(actual, reference, flags="", status=1):
    save("a.safetensors", {"y": actual})
    save("b.safetensors", {"y": reference})
    return reports(f"compare a.safetensors b.safetensors {flags}", status=status)["y"]


def test_the_statistics():
    reference = np.ones((2, 5), BF16)
    reference[1, 0] = 0
    actual = reference.copy()
    bits(actual)[0, 1:] += np.array([1, 2, 3, 20], np.uint16)
    actual[1, 0] = -0.0
    report = compared(actual, reference)
    assert (report["count"], report["differing"]) == (10, 5)
    bins = {name: count for name, count in report["ulp_histogram"].items() if count}
    assert bins == {"0": 5, "1": 1, "2": 1, "3-4": 1, "17-256": 1, "sign of zero": 1}
    assert report["mean_signed_error"] == 26 / 128 / 10
    assert report["first"]["index"] == [0, 1]
    worst = report["worst"]
    assert (worst["index"], worst["ulp"]) == ([0, 4], 20)
    assert (worst["actual_bits"], worst["reference_bits"]) == ("0x3F94", "0x3F80")
    text = lastbit("compare a.safetensors b.safetensors", status=1).stdout
    assert "5 of 10 values differ" in text
    assert "[0, 4]: actual 1.1562 (0x3F94), reference 1 (0x3F80), 20 ULP" in text


def test_all_nans_are_equal_and_nothing_else_is_one():
    nans = np.array([0x7FFFFFFF, 0xFFC00001], np.uint32).view(np.float32)
    assert compared(nans, nans[::-1], status=0)["differing"] == 0
    infinities = np.full(2, np.inf, np.float32)
    assert compared(nans, infinities, "--inexact y")["ulp_histogram"]["non-finite"] == 2


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 2e-6), ("f2", 2**-10), (BF16, 2**-7)])
def test_a_tolerance_is_relative_to_the_largest_value(dtype, tolerance):
    reference, flags = np.array([4, 0], dtype), f"--inexact y --tolerance {tolerance}"
    compared(np.array([4, 3.9 * tolerance], dtype), reference, flags, status=0)
    beyond = np.array([4, 4.1 * tolerance], dtype)
    assert "tolerance" in compared(beyond, reference, flags)["failure"]
    compared(beyond, reference, "--inexact y --tolerance 0.01", status=0)


def test_an_error_and_its_limit_have_one_unit():
    y = generate("row_sum --dtype f32")["out.y"]
    y[3] += 0.25
    report = check_output("y", y, "--inexact y")
    verdict = report["verdict"]
    assert verdict["index"] == [3] and verdict["error"] == pytest.approx(0.25, rel=1e-3)
    assert f"its error, 0.25, is past its limit, {verdict['limit']:.4g}" in report["failure"]


def test_intermediates_are_one_flag():
    y = generate("row_sum --dtype f32")["out.y"] * np.float32(1 + 2**-11)
    check_output("y", y, "--inexact y")
    check_output("y", y, "--intermediates bf16", status=0)
    lastbit(f"compare mine.safetensors {CASE} --inexact y", status=1)
    lastbit(f"compare mine.safetensors {CASE} --intermediates bf16")
    lastbit(f"check {CASE} --intermediates f32", status=2)


@pytest.mark.parametrize("dtype", ["i1", "u1", "?", "u4", "f8"])
def test_types_that_no_operation_takes_compare(dtype):
    reference = np.array([0, 1, 1], dtype)
    compared(reference, reference, status=0)
    assert compared(reference[::-1], reference)["first"]["actual"] == 1
    np.save("b.npy", reference)
    lastbit("compare b.npy b.safetensors")


def test_a_truncated_output_fails_even_if_it_is_inexact():
    y = kernels.swiglu(generate("swiglu"), ["truncated_store"])
    report = check_output("y", y, "--inexact y")
    assert "biased towards zero" in report["failure"]
    assert -0.55 < report["mean_magnitude_ulp"] < -0.45
    text = lastbit(f"check {CASE} --out mine.safetensors --inexact y", status=1).stdout
    assert "mean signed error" in text


def test_under_a_tolerance_bias_counts_from_128_values_on():
    reference = np.full(128, 1.5, BF16)
    low = (bits(reference) - 1).view(BF16)
    compared(low, reference, "--inexact y --tolerance 0.0078125")
    compared(low[1:], reference[1:], "--inexact y --tolerance 0.0078125", status=0)


@pytest.mark.parametrize(
    ("faults", "verdict"),
    [
        ("truncated_store", "worse"),
        ("dropped_rounding", "better"),
        ("ties_away_store", "as accurate"),
    ],
)
def test_each_side_is_measured_against_float64(faults, verdict):
    tensors = generate("swiglu --shape 64,200")
    gate, value = np.split(tensors["in.x"].astype(np.float64), 2, -1)
    exact = gate / (1 + np.exp(-gate)) * value
    y = kernels.swiglu(tensors, [faults])
    errors = check_output("y", y)["float64"]
    for side, values in (("actual", y), ("reference", tensors["out.y"])):
        error = values.astype(np.float64) - exact
        assert errors[side]["rms"] == pytest.approx(np.sqrt(np.mean(error**2)), rel=1e-9)
        assert errors[side]["max_abs"] == pytest.approx(np.abs(error).max(), rel=1e-9)
    assert errors["verdict"] == verdict


@pytest.mark.parametrize(
    ("recipe", "place", "description"),
    [
        ("rms_rope --shape 2,5,8,64", np.s_[:, :, 3], "head 3"),
        ("causal_conv1d", np.s_[:, :3], "the first 3 tokens of a sequence"),
        ("causal_conv1d --seqlens 9,0,20,7", np.s_[:, [0, 9, 29]], "the first token of a sequence"),
        (
            "causal_conv1d --seqlens 9,20",
            np.s_[:, [7, 8, 27, 28]],
            "the last 2 tokens of a sequence",
        ),
        (
            "residual --shape 8,200",
            np.s_[:, 192:],
            "channel 192 and on, the tail after whole tiles of 64",
        ),
        ("causal_conv1d --shape T=256", np.s_[:, 64::64], "token: the first 1 of each tile of 64"),
        ("residual", np.s_[:, 50:70], "channel 50 to 69"),
    ],
)
def test_clusters(recipe, place, description):
    name = "q" if "rope" in recipe else "y"
    output = generate(recipe)[f"out.{name}"]
    bits(output)[place] ^= 1
    clusters = check_output(name, output, "--brief")["clusters"]
    assert [cluster["description"] for cluster in clusters] == [description]


@pytest.mark.parametrize("share", [0.0005, 0.01, 0.5])
def test_even_noise_has_no_cluster(share):
    y = generate("causal_conv1d --shape 3,130,70")["out.y"]
    bits(y)[np.random.default_rng(0).random(y.shape) < share] ^= 1
    assert check_output("y", y, "--brief")["clusters"] == []


def test_the_picture_marks_the_place():
    y = generate("residual --shape 8,192")["out.y"]
    bits(y)[2:4, 96:] ^= 1
    check_output("y", y, "--picture map.svg")
    *_, ground, upper, lower = (
        {key: int(shape.get(key)) for key in ("x", "y", "width", "height")}
        for shape in xml.parse("map.svg").iter()
        if shape.get("width") and shape.get("x")
    )
    half, row = ground["width"] // 2, ground["height"] // 8
    for mark, index in ((upper, 2), (lower, 3)):
        place = {"x": ground["x"] + half, "y": ground["y"] + index * row}
        assert mark == {**place, "width": half, "height": row}
    assert ".svg" in refusal(f"check {CASE} --picture map.gif")


def test_a_files_text_is_escaped_everywhere():
    hostile = '\x1b[2J</text><script>&"\u202e*/\n'
    tensors = generate("residual")
    bits(tensors["out.y"])[0] ^= 1
    path = "\x1b<b>.safetensors"
    save(path, tensors, {**load(CASE)[1], "origin": hostile})
    save("named.safetensors", {hostile: tensors["out.y"]})
    results = [
        lastbit("check --progress", path, status=1),
        lastbit("check --json", path, status=1),
        lastbit(f"compare named.safetensors {CASE}:out.y --picture map.svg", status=1),
        lastbit("check --op residual named.safetensors", status=2),
    ]
    lastbit("export -o case.h", path)
    written = [Path(name).read_text() for name in ("map.svg", "case.h")]
    for text in [result.stdout + result.stderr for result in results] + written:
        assert text.isascii()
        assert text.replace("\n", "").isprintable()
    assert json.loads(results[1].stdout)["cases"][0]["origin"] == hostile
    assert not any("script" in element.tag for element in xml.parse("map.svg").iter())


def test_progress_goes_to_standard_error():
    lastbit("gen --suite causal_conv1d_states --dtype f16 -o suite")
    result = lastbit("check suite --progress --json")
    assert json.loads(result.stdout)["passed"] == 6
    assert [line.split()[0] for line in result.stderr.splitlines()] == [
        f"[{i}/6]" for i in range(1, 7)
    ]
    assert lastbit("check suite").stderr == ""


def test_checking_needs_no_more_memory_than_the_case():
    lastbit("gen residual -o small.safetensors")
    program = peak_memory("check small.safetensors", 0)
    lastbit(f"gen residual --dtype f32 --shape 2048,4096 -o {CASE}")
    size = Path(CASE).stat().st_size
    assert peak_memory(f"check {CASE}", 0) <= program + 1.05 * size
    with open(CASE, "r+b") as file:
        file.seek(-4, 2)
        file.write(b"\0\0\0\x41")
    assert peak_memory(f"check {CASE}", 1) <= program + 1.05 * size
