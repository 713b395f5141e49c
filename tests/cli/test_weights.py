"""Cases with encoded weights."""

import numpy as np
import pytest
from command_line import CASE, check_output, generate, lastbit, load, refusal


def causes(report):
    return [part["description"] for cause in report["causes"] for part in cause]


def test_a_case_can_be_made_again_from_its_origin_and_run_from_loose_tensors():
    tensors = generate("quantized_matmul --weight-format Q4_K --weight-layout packed_1 --dtype f32")
    assert tensors["in.weight"].shape == (40, 2 * 144)
    again = generate(load(CASE)[1]["origin"].removeprefix("lastbit gen "))
    assert all(np.array_equal(again[name], tensors[name]) for name in tensors)
    np.save("x.npy", tensors["in.x"])
    np.save("w.npy", tensors["in.weight"])
    flags = "--op quantized_matmul --in x=x.npy --in weight=w.npy -o y.npy --weight-format"
    lastbit(f"run {flags} q4_k --weight-layout packed_1")
    assert np.array_equal(np.load("y.npy"), tensors["out.y"])
    assert "weight: expected rows of 352 bytes" in refusal(f"run {flags} q5_k")


@pytest.mark.parametrize(
    "flags, words",
    [
        ("--weight-format q6_k --shape K=64", "K: expected a multiple of 256 for q6_k, got 64"),
        ("--format q6_k", "use --weight-format"),
    ],
)
def test_gen_refuses(flags, words):
    assert words in refusal(f"gen quantized_matmul {flags} -o {CASE}")


@pytest.mark.parametrize("op", ["quantized_matmul", "expert_matmul", "dequantize"])
def test_a_kernel_that_takes_one_format_for_another_is_told_so(op):
    tensors = generate(f"{op} --weight-format iq4_nl --dtype f32")
    lastbit(f"run {CASE} --weight-format q4_0 -o wrong.npy")
    wrong = np.load("wrong.npy")
    assert not np.array_equal(wrong, tensors["out.y"])
    report = check_output("y", wrong, "--search-seconds 60")
    assert "format is q4_0, where the case has iq4_nl" in causes(report)


def test_packing_the_wrong_way_is_told_so():
    generate("pack_weights --weight-format q5_0")
    lastbit(f"run {CASE} --unpack -o wrong.npy")
    report = check_output("packed", np.load("wrong.npy"), "--search-seconds 60")
    assert "unpack is true, where the case has the default" in causes(report)
