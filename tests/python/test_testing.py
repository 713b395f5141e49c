import json
import shutil
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch

import lastbit
from lastbit import testing
from support import CASES, assert_same_bits


def swiglu_case(device="cpu"):
    x = torch.randn(64, 128).to(device, torch.bfloat16)
    return testing.Case("swiglu", {"x": x}, {"y": lastbit.swiglu(x)})


def test_one_flipped_bit_fails_and_is_located(device):
    reference = torch.randn(4, 9, device=device).T
    actual = reference.clone()
    testing.assert_equal(actual, reference.cpu().numpy())
    actual.view(torch.int32)[5, 2] ^= 1
    with pytest.raises(AssertionError, match=r"(?s)1 of 36 values differ.*\[5, 2\]") as caught:
        testing.assert_equal(actual, reference)
    assert not caught.value.report
    testing.assert_equal(actual, reference, inexact=True)
    assert not testing.compare(actual, reference, tolerance=1e-12)


def test_nans_are_equal_and_zeros_keep_their_sign():
    assert testing.compare(np.float32([np.nan]), np.float32([-np.nan]))
    assert not testing.compare(np.float32([0.0]), np.float32([-0.0]))


def test_different_shapes_and_dtypes_never_pass():
    for other in (torch.ones(1, 3), torch.ones(3).half()):
        with pytest.raises(ValueError, match="expected"):
            testing.assert_equal(torch.ones(3), other)


def test_truncation_fails_even_the_inexact_rule():
    x = torch.randn(4096)
    truncated = (x.view(torch.int32) & -65536).view(torch.float32).bfloat16()
    with pytest.raises(AssertionError, match="mean signed error"):
        testing.assert_equal(truncated, x.bfloat16(), inexact=True)


def test_a_kernels_output_is_checked_against_its_inputs(device):
    case = swiglu_case(device)
    testing.assert_case(case)
    case.outputs["y"][3, 7] += 1
    with pytest.raises(testing.Mismatch, match="1 of 4096 values differ"):
        testing.assert_case(case)


@pytest.mark.skipif(shutil.which("lastbit") is None, reason="the command is not on PATH")
def test_the_report_is_that_of_the_command(tmp_path):
    case, path = swiglu_case(), tmp_path / "case.safetensors"
    case.outputs["y"][:, -1] = 0
    testing.save_case(path, case)
    command = subprocess.run(["lastbit", "check", path], capture_output=True, text=True)
    assert command.returncode == 1
    assert testing.check_case(path).text in command.stdout


def test_a_saved_case_reads_back_here_and_in_safetensors(tmp_path):
    x, weight = torch.randn(2, 8, 5).bfloat16().mT, torch.randn(4, 8)
    params = {"activation": "silu", "state_len": np.int64(3)}
    case = testing.run_case(
        testing.Case("causal_conv1d", {"x": x, "weight": weight}, params=params)
    )
    expected = lastbit.causal_conv1d(x, weight, final_state=True, **params)
    assert_same_bits([case.outputs["y"], case.outputs["final_state"]], expected)

    case.origin, case.inexact, case.tolerance = "a test", ["y"], 0.25
    path = tmp_path / "case.safetensors"
    testing.save_case(path, case)
    loaded = testing.load_case(path, "torch")
    assert (loaded.op, loaded.params) == ("causal_conv1d", params)
    assert (loaded.origin, loaded.inexact, loaded.tolerance) == ("a test", ("y",), 0.25)
    assert_same_bits([loaded.inputs["x"], loaded.outputs["y"]], [x, expected[0]])
    with safetensors.safe_open(path, "pt") as file:
        assert json.loads(file.metadata()["params"]) == params
        assert_same_bits(file.get_tensor("in.x"), x)


def test_checking_leaves_a_state_that_the_operation_overwrites():
    case = testing.load_case(CASES / "causal_conv1d_update-biasfirst-step-bf16.safetensors")
    before = case.inputs["state"].tobytes()
    testing.assert_case(case)
    assert case.inputs["state"].tobytes() == before


def test_bad_cases_and_files_are_refused(tmp_path):
    path, x = tmp_path / "case.safetensors", torch.ones(4)
    path.write_bytes(b"precious")
    for case, message in (
        (testing.Case("swigloo", {"x": x}), "swigloo"),
        (testing.Case("swiglu", {"z": x}), "'z'"),
        (testing.Case("swiglu", {"x": x}, params={"eps": 1}), "eps"),
    ):
        with pytest.raises(ValueError, match=message):
            testing.save_case(path, case)
    assert path.read_bytes() == b"precious"
    with pytest.raises(ValueError, match="case.safetensors"):
        testing.load_case(path)
    with pytest.raises(FileNotFoundError):
        testing.load_case(tmp_path / "absent")
    with pytest.raises(ValueError, match="expected an output"):
        testing.assert_case(testing.Case("swiglu", {"x": x}))


def test_a_path_that_names_no_format_gets_a_warning(tmp_path):
    case = testing.run_case(testing.Case("swiglu", {"x": np.ones(4, np.float32)}))
    with pytest.warns(UserWarning, match="x.pt is written as safetensors"):
        testing.save_case(tmp_path / "x.pt", case)
    assert testing.check_case(tmp_path / "x.pt")


@pytest.mark.parametrize("case", testing.suite("residual", dtypes=torch.float16, framework="torch"))
def test_a_suite_parametrises_a_test(case, request):
    assert request.node.name.endswith(f"[{case.name}]")
    testing.assert_case(case, lastbit.residual(**case.inputs))


@pytest.mark.skipif(not shutil.which("lastbit"), reason="needs the command on PATH")
def test_generated_cases_are_the_commands(tmp_path):
    made = testing.generate(
        "causal_conv1d",
        {"D": 9, "W": 3},
        dtype=np.float16,
        extras=["bias", "initial_states"],
        seqlens=[3, 0, 5],
        seed=4,
        activation="silu",
    )
    tables = testing.suite("cast_rope", dtypes=["bf16", "f32"], tables="model", seed=2)
    assert len({case.name for case in tables}) == len(tables) > 20
    for case in (made, tables[0], tables[-1]):
        subprocess.run([*case.origin.split(), "-o", tmp_path / "case.safetensors"], check=True)
        stored = testing.load_case(tmp_path / "case.safetensors")
        testing.assert_equal((case.inputs, case.outputs), (stored.inputs, stored.outputs))
        assert case.params == stored.params


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"op": "swish"}, "op: got 'swish'"),
        ({"op": "swiglu", "dtype": "int32"}, "dtype: expected f32"),
        ({"op": "swiglu", "values": "odd"}, "values: got 'odd'"),
        ({"op": "swiglu", "shape": (1, 2, 3)}, "shape: expected the sizes R, D"),
        ({"op": "swiglu", "eps": 1}, "eps"),
    ],
)
def test_a_bad_recipe_is_refused(arguments, words):
    with pytest.raises(ValueError, match=words):
        testing.generate(**arguments)


def test_a_tuple_of_outputs_is_checked_in_the_functions_order():
    case = testing.generate("gated_delta_rule", extras="initial_state", framework="torch")
    y, state = lastbit.gated_delta_rule(**case.inputs, final_state=True)
    testing.assert_case(case, (y, state))
    testing.assert_case(case, {"o": y})
    with pytest.raises(testing.Mismatch, match="transposed_axes: final_state is written"):
        testing.assert_case(case, (y, state.mT))
    with pytest.raises(ValueError, match="outputs: expected at most 2"):
        testing.assert_case(case, (y, state, y))


def test_tuples_are_compared_entry_by_entry():
    x = torch.arange(6.0)
    testing.assert_equal((x, None, {"state": x}), [x.numpy(), None, {"state": x}])
    report = testing.compare((x, x), (x, x + 1), name="result")
    assert not report
    assert [tensor["passed"] for tensor in report.details["tensors"]] == [True, False]
    assert "result[1]: f32 [6], 6 of 6 values differ" in report.text
    for actual, reference in [((x,), (x, x)), (x, (x,)), ({"a": x}, {"b": x}), ((), ())]:
        with pytest.raises(ValueError, match="tensor: expected"):
            testing.compare(actual, reference)
    with pytest.raises(TypeError, match="actual"):
        testing.compare((x, None), (x, x))


def test_a_generated_case_keeps_its_limit():
    with pytest.raises(ValueError, match="past the limit of 1000000;"):
        testing.generate("residual", (4096, 4096), max_bytes=1_000_000)
    with pytest.raises(ValueError, match=f"past the limit of {4 << 30};"):
        testing.generate("row_sum", (100_000, 100_000))


def test_a_missing_result_is_an_error():
    case = testing.generate("gated_delta_rule")
    y = case.outputs["y"]
    for outputs in (None, (y, None), {"y": y, "final_state": None}):
        with pytest.raises(TypeError, match="outputs: .*got None"):
            testing.assert_case(case, outputs)
    with pytest.raises(ValueError, match="expected an output"):
        testing.assert_case(case, ())


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_a_kernel_may_work_in_place(framework):
    case = testing.generate("rope", dtype="f32", framework=framework)
    case.inputs["sin"] *= 0.5
    case.inputs["cos"][:] = 0.25  # The user's own changes stay.
    for result in (lambda x: x, lambda x: x + 0, lambda x: x[0:2].reshape(-1)):
        x = case.inputs["x"]
        x[:] = lastbit.rope(**case.inputs)
        testing.assert_case(case, result(x))
    with pytest.raises(testing.Mismatch, match="never written"):
        testing.assert_case(case, case.inputs["x"])


def test_a_state_that_is_updated_in_place_need_not_be_checked():
    case = testing.generate("causal_conv1d_update")
    y, before = case.outputs["y"], case.inputs["state"].tobytes()
    case.inputs["state"][:] = case.outputs["state"]
    assert not testing.check_case(case, {"y": -y}, search_seconds=0)
    testing.assert_case(case, {"y": y})
    assert case.inputs["state"].tobytes() == before

    case.inputs["weight"][0] = 0
    with pytest.raises(testing.Mismatch, match="judged on weight as changed in place"):
        testing.assert_case(case, {"y": y}, search_seconds=0)


@pytest.mark.parametrize(
    "dtype",
    "float64 int8 uint8 int16 uint16 uint32 uint64 int64 bool float8_e4m3fn float8_e5m2".split(),
)
def test_any_type_compares(dtype):
    reference = torch.tensor([[1, 0, 3], [4, 5, 6]]).to(getattr(torch, dtype)).T
    testing.assert_equal(reference.clone(), reference)
    actual = torch.tensor([[1, 2, 3], [4, 5, 6]]).to(reference.dtype).T
    worst = testing.compare(actual, reference, inexact=True).details["worst"]
    assert (worst["index"], worst["actual"]) == ([1, 0], 1 if dtype == "bool" else 2)
    assert not testing.compare(actual, reference, inexact=True)


def test_int8_and_float64_keep_their_values():
    assert testing.compare(np.int8([-3]), np.int8([2])).details["worst"]["ulp"] == 5
    with pytest.raises(ValueError, match="expected u8 .*got i8"):
        testing.compare(np.int8([1]), np.uint8([1]))
    x = np.array([1.0, np.nan])
    assert testing.compare(np.nextafter(x, 2), x).details["worst"]["ulp"] == 1
    testing.assert_equal(np.nextafter(x, 2), x * [1, -1], inexact=True)
    assert not testing.compare(x + 1e-9, x, inexact=True)


def test_tokens_need_no_batch_axis():
    case = testing.generate("rope", {"B": 1})
    case.inputs["x"] = case.inputs["x"][0]
    testing.assert_case(case, case.outputs["y"][0])
