"""Inexact outputs: right kernels pass and wrong ones fail, on every seed."""

import dataclasses
import functools

import pytest
import torch

import authors_kernels as kernels
from lastbit import testing

SEEDS = range(10)
NORM = "layer_norm", "8,768", {"extras": "weight", "eps": 1e-5}
GELU = "elementwise", "4,500", {"function": "gelu_tanh_precise"}
SPLIT = "matmul", "8,1024,16", {}
ATTENTION = "attention", "1,1,16,200,32", {"scale": 1.5}
DELTA = "gated_delta_rule", "1,140,1,16,8", {"extras": "initial_state", "l2norm": True}


def generated(recipe, seed=0, **changes):
    op, shape, settings = recipe
    return testing.generate(op, shape, seed=seed, framework="torch", **(settings | changes))


def checked(case, kernel, **rule):
    options = {name: case.params[name] for name in ("scale", "l2norm") if name in case.params}
    outputs = kernel(**case.inputs, **options)
    return testing.check_case(case, outputs, inexact=True, search_seconds=0, **rule)


def with_mistake(kernel, mistake):
    return functools.partial(kernel, mistake=mistake)


@pytest.mark.parametrize(
    ("recipe", "changes", "right", "wrong"),
    [
        (NORM, {}, kernels.layer_norm, "padding"),
        (NORM, {}, kernels.layer_norm, "one_less"),
        (NORM, {"values": "shifted"}, kernels.layer_norm, "one_pass"),
        (NORM, {"values": "shifted", "dtype": "f32"}, kernels.layer_norm, "one_pass"),
        (SPLIT, {}, kernels.split_product, {"parts_in": torch.bfloat16}),
        (GELU, {}, kernels.gelu, {"cubic": 0.04715}),
        (("softmax", "2,4096", {}), {}, kernels.softmax, "clamp"),
        (("softmax", "4,1000", {}), {}, kernels.softmax, "zeros"),
        (("softmax", "2,1000", {}), {"values": "shifted"}, kernels.softmax, "top_from_zero"),
        (DELTA, {"values": "slow", "dtype": "f32"}, kernels.chunked_delta_rule, "dropped_state"),
    ],
)
def test_a_mistake_fails_where_another_order_passes(recipe, changes, right, wrong):
    mistaken = functools.partial(
        right, **(wrong if isinstance(wrong, dict) else {"mistake": wrong})
    )
    for seed in SEEDS:
        case = generated(recipe, seed, **changes)
        assert (report := checked(case, right)), report.text
        assert not checked(case, mistaken), seed


@pytest.mark.parametrize(
    ("recipe", "changes", "right", "mistakes"),
    [
        (ATTENTION, {}, kernels.flash_attention, ["scale"]),
        (
            ("attention", "1,1,64,70,64", {"scale": 0.125}),
            {},
            kernels.flash_attention,
            ["truncation"],
        ),
        (DELTA, {}, kernels.chunked_delta_rule, []),
        (DELTA, {"values": "slow"}, kernels.chunked_delta_rule, ["dropped_state"]),
    ],
)
def test_16_bit_intermediates_pass_once_they_are_declared(recipe, changes, right, mistakes):
    for seed in SEEDS:
        case = generated(recipe, seed, **changes)
        assert (report := checked(case, right, intermediates="bf16")), report.text
        for mistake in mistakes:
            assert not checked(case, with_mistake(right, mistake), intermediates="bf16"), seed
    assert not checked(case, right)


@pytest.mark.parametrize(
    ("recipe", "kernel"),
    [
        (("matmul", "2,14336,4", {"dtype": "f32"}), lambda a, b: (a.double() @ b.double()).float()),
        (
            ("matmul", "4,4096,4", {"output_dtype": "f32"}),
            lambda a, b: (a.double() @ b.double()).float(),
        ),
        (("cumsum", "2,1024", {}), lambda x: x.float().cumsum(-1).bfloat16()),
    ],
)
def test_a_more_accurate_kernel_passes(recipe, kernel):
    for seed in SEEDS:
        assert (report := checked(generated(recipe, seed), kernel)), report.text
        assert report.details["tensors"][0]["differing"] > 0


def test_a_float32_state_of_a_16_bit_scan_may_not_be_biased():
    case = generated(DELTA, values="slow")
    y, state = kernels.chunked_delta_rule(**case.inputs, l2norm=True)
    assert not testing.check_case(case, (y, state * 1.01), intermediates="bf16", search_seconds=0)


def test_the_suite_has_positions_that_bf16_cannot_hold():
    for seed in SEEDS:
        cases = testing.suite("rope", dtypes="bf16", tables="model", seed=seed, framework="torch")
        case = next(case for case in cases if "long_positions" in case.name)
        rounded = case.inputs["positions"].bfloat16().int().clamp(max=4999)
        y = testing.run_case(testing.Case("rope", case.inputs | {"positions": rounded})).outputs[
            "y"
        ]
        assert not testing.check_case(case, y, intermediates="bf16", search_seconds=0)


def test_a_large_bias_may_start_the_sum():
    case = generated(("matmul", "4,1024,16", {"dtype": "f32", "extras": "bias"}))
    a, b, y = case.inputs["a"], case.inputs["b"], case.inputs["bias"].mul_(1e4)
    for k in range(1024):
        y = y + a[..., k, None] * b[..., k, None, :]
    testing.assert_case(case, y, inexact=True)


def test_a_quantised_product_may_keep_its_activations():
    case = generated(("quantized_matmul", "4,512,19", {"format": "q4_k"}))
    weights = testing.Case(
        "dequantize", {"weight": case.inputs["weight"]}, params={"format": "q4_k", "terms": 512}
    )
    y = case.inputs["x"].float() @ testing.run_case(weights).outputs["y"].float().T
    testing.assert_case(case, y.bfloat16(), inexact=True)
    assert not testing.check_case(case, (y * 1.002).bfloat16(), inexact=True, search_seconds=0)


def test_a_nan_may_spread_within_a_chunk_but_not_appear():
    case = generated(DELTA, dtype="f32")
    case.inputs["v"][0, 100, 0, 3] = torch.nan
    y, _ = kernels.chunked_delta_rule(**case.inputs, l2norm=True)
    assert y[0, 64, 0, 3].isnan()
    testing.assert_case(case, y, inexact=True)
    y[0, 64, 0, 2] = torch.nan
    assert not testing.check_case(case, y, inexact=True, search_seconds=0)


def test_an_outlier_widens_no_other_limit():
    case = generated(("matmul", "64,64,16", {}))
    case.inputs["a"][0, 0] = 1e6
    y = testing.run_case(case).outputs["y"]
    y[0, 1:] *= -1
    assert not testing.check_case(case, y, inexact=True, search_seconds=0)
    assert not testing.compare(y, testing.run_case(case).outputs["y"], inexact=True)
    assert testing.check_case(case, y, tolerance=2**-7, search_seconds=0)


def test_special_values_excuse_no_ordinary_one():
    for case in testing.suite(dtypes="bf16", framework="torch"):
        y = case.outputs.get("y")
        if not case.name.endswith("-special-bf16") or y is None or not y.is_floating_point():
            continue
        zeroed = torch.where(y.float().abs() < 1e6, 0, y)
        assert not testing.check_case(case, {"y": zeroed}, inexact=True, search_seconds=0), (
            case.name
        )


def test_one_wrong_value_is_found_outside_the_sample():
    case = generated(("row_sum", "40000,4", {"dtype": "f32"}))
    case.inputs["x"][0] *= 1e6  # Its harmless difference is the largest, and is judged first.
    right = case.inputs["x"].double().sum(-1).float()
    right[0] = right[0].nextafter(torch.tensor(0.0))
    for row in (1, 2, 3, 4, 5, 20000, 39999):
        y = right.clone()
        y[row] += 1e-3
        verdict = testing.check_case(case, y, inexact=True, search_seconds=0).details["tensors"][0][
            "verdict"
        ]
        assert verdict["index"] == [row]
        assert verdict["error"] == pytest.approx(1e-3, rel=0.01) and verdict["limit"] < 1e-4
    assert testing.check_case(case, right, inexact=True)


def test_two_tensors_alone_get_a_verdict_too():
    for seed in SEEDS:
        case = generated(NORM, seed)
        testing.assert_equal(kernels.layer_norm(**case.inputs), case.outputs["y"], inexact=True)
        wrong = kernels.layer_norm(**case.inputs, mistake="one_less")
        assert not testing.compare(wrong, case.outputs["y"], inexact=True)

        rows = generated(("softmax", "8,1000", {}), seed)
        testing.assert_equal(kernels.softmax(**rows.inputs), rows.outputs["y"], inexact=True)
        wrong = kernels.softmax(**rows.inputs, mistake="zeros")
        assert not testing.compare(wrong, rows.outputs["y"], inexact=True)

        flash = functools.partial(
            kernels.flash_attention, **generated(ATTENTION, seed).inputs, scale=1.5
        )
        testing.assert_equal(flash(block=32), flash(block=128), intermediates=torch.bfloat16)
        assert not testing.compare(flash(mistake="scale"), flash(), intermediates="bf16")


def test_each_output_has_its_own_rule(tmp_path):
    case = generated(DELTA, dtype="f32")
    y, state = case.outputs["y"], case.outputs["final_state"].nextafter(torch.tensor(0.0))
    for inexact, passes in [
        ("final_state", True),
        (["y"], False),
        ({"y": False, "ht": True}, True),
        (False, False),
    ]:
        assert (
            bool(testing.check_case(case, (y, state), inexact=inexact, search_seconds=0)) == passes
        )
    with pytest.raises(ValueError, match="inexact.*'z'"):
        testing.assert_case(case, y, inexact="z")
    with pytest.raises(ValueError, match="intermediates: expected bf16 or f16, got f32"):
        testing.assert_case(case, y, intermediates="f32")

    narrow = {"final_state": state.bfloat16().float()}
    path = tmp_path / "case.safetensors"
    testing.save_case(path, dataclasses.replace(case, outputs=narrow, intermediates="bf16"))
    testing.assert_case(path)
    assert not testing.check_case(path, inexact=False, search_seconds=0)


@pytest.mark.parametrize(
    ("recipe", "kernel"),
    [
        (("softmax", "16,1000", {}), with_mistake(kernels.softmax, "zeros")),
        (NORM, with_mistake(kernels.layer_norm, "padding")),
    ],
)
def test_padding_lanes_are_named(recipe, kernel):
    case = generated(recipe)
    report = testing.check_case(case, kernel(**case.inputs), search_seconds=60)
    assert report.details["tensors"][0]["causes"][0][0]["name"] == "zero_padding"


def test_flushed_probabilities_are_not_called_unwritten():
    case = generated(("softmax", "3,1000", {}))
    y = case.outputs["y"]
    report = testing.check_case(case, torch.where(y < 1e-6, 0, y))
    assert not report and "unwritten_output" not in report.text


def test_a_flipped_filter_is_named_beside_an_ignored_state():
    case = generated(("causal_conv1d", "2,8,16", {"extras": "initial_state"}))
    slipped = testing.Case(
        case.op, {"x": case.inputs["x"], "weight": case.inputs["weight"].flip(0)}
    )
    report = testing.check_case(case, testing.run_case(slipped).outputs["y"], search_seconds=60)
    assert "flipped_axis" in report.text and "ignored_state" in report.text


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_declared_intermediates_do_not_excuse_a_16_bit_accumulator(dtype):
    for seed in SEEDS:
        case = generated(("matmul", "16,4096,16", {"dtype": dtype}), seed)
        a, b = case.inputs["a"], case.inputs["b"]
        parts = [
            x.float() @ w.float() for x, w in zip(a.split(32, -1), b.split(32, -2), strict=True)
        ]
        rule = {"intermediates": dtype, "search_seconds": 0}
        testing.assert_case(case, sum(p.to(a.dtype).float() for p in parts).to(a.dtype), **rule)
        running = functools.reduce(lambda y, part: (y + part).to(a.dtype), parts)
        assert not testing.check_case(case, running, **rule), seed


@pytest.mark.parametrize("name", ["q4_0", "q6_k"])
def test_activations_may_be_rounded_in_a_declared_way_of_the_kernels_own(name):
    for seed in SEEDS:
        case = generated(("quantized_matmul", "4,512,8", {"format": name, "dtype": "f32"}), seed)
        encoded = testing.Case(
            "dequantize", {"weight": case.inputs["weight"]}, params={"format": name, "terms": 512}
        )
        weights = testing.run_case(encoded).outputs["y"].float()
        blocks = case.inputs["x"].unflatten(-1, (-1, 32))
        for levels, passes in [(127, True), (7, False)]:
            scales = blocks.abs().amax(-1, keepdim=True) / levels
            y = ((blocks / scales).round() * scales.half()).flatten(-2) @ weights.T
            assert (
                bool(testing.check_case(case, y, intermediates="f16", search_seconds=0)) == passes
            )
            assert not testing.check_case(case, y, inexact=True, search_seconds=0)


def test_a_large_decay_costs_the_rest_of_its_chunk_some_digits():
    for seed in SEEDS:
        case = generated(DELTA, seed, dtype="f32", values="slow")
        case.inputs["g"][0, 3] = -80
        assert (report := checked(case, kernels.chunked_delta_rule)), report.text
        assert not checked(case, with_mistake(kernels.chunked_delta_rule, "dropped_state"))


@pytest.mark.parametrize("value", [1e36, torch.inf])
def test_attention_may_keep_a_weight_that_lastbit_drops(value):
    q, k = torch.ones(1, 1, 1, 1), torch.tensor([0.0, -70]).view(1, 1, 2, 1)
    v = torch.tensor([[[[1, 1], [value, 1]]]])
    case = testing.Case("attention", {"q": q, "k": k, "v": v})
    y = torch.softmax(q @ k.mT, -1) @ v
    testing.assert_case(case, y, inexact=True)
    assert not testing.check_case(case, y * 1.001, inexact=True, search_seconds=0)


def test_a_factor_that_is_rounded_to_zero_makes_nan_of_an_infinity():
    a, b = torch.tensor([[1e-10]]), torch.tensor([[torch.inf]])
    case, y = testing.Case("matmul", {"a": a, "b": b}), a.half().float() @ b
    testing.assert_case(case, y, intermediates="f16")
    assert not testing.check_case(case, y, inexact=True, search_seconds=0)


def test_equal_values_are_misrounded_together():
    case = generated(("softmax", "2,5000", {"values": "shifted"}), 17)
    x = case.inputs["x"].float()
    y = (x - x.logsumexp(-1, keepdim=True)).exp().bfloat16()
    assert (y != case.outputs["y"]).sum() > 400
    testing.assert_case(case, y, inexact=True)
