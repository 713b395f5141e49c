"""The stock orders and fp8 products against Hopper's recordings, and their Python functions."""

import itertools
import json
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tools.recorder import live_orders
from tools.recorder.order_cases import digest_of, inputs_of, on, ours, stock

import lastbit
from support import ROOT, SETTINGS, assert_same_bits

LINES = (ROOT / "tests/data/orders/hopper.jsonl").read_text().splitlines()
RECORDED = [json.loads(line) for line in LINES]
# What the scalar reference does in about a second.
MOST_SCALAR_WORK = 4_000_000


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: f"{case['op']}-{case['name']}")
def test_a_recorded_call_has_the_gpus_bits(case, device):
    inputs = on(device, case, inputs_of(case))
    is_small = math.prod(case.get("shape", ())) < MOST_SCALAR_WORK
    for setting in [{}] if device == "cuda" else SETTINGS if is_small else SETTINGS[-1:]:
        with lastbit.using(**setting):
            assert digest_of(ours(case, inputs)) == case["digest"], setting


def drawn(count):
    return itertools.islice(live_orders.drawn_cases(1), count)


@pytest.mark.cuda
def test_drawn_calls_have_the_bits_of_this_gpu():
    gpu = torch.cuda.get_device_properties(0)
    if (gpu.major, gpu.multi_processor_count, torch.__version__[:4]) != (9, 132, "2.11"):
        pytest.skip("the orders are those of PyTorch 2.11 on an H100 or H200")
    for case in (case for case in drawn(1000) if case["op"] != "scaled_mm"):
        assert live_orders.compare(case, ["cpu", "cuda"])["differs_on"] == [], case


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_drawn_calls_are_near_pytorchs_in_float64():
    for case in drawn(150):
        if case["op"] == "scaled_mm" or {"times", "special"} & {*case}:
            continue
        case |= {"dtype": "float32", "out": None, "cancel": False}
        inputs = inputs_of(case)
        expected = stock(case, [x if x is None else x.double() for x in inputs])
        limit = 1e-4 * max(expected.nan_to_num(0, 0, 0).abs().max().item(), 100)
        found = ours(case, inputs).double()
        torch.testing.assert_close(found, expected, rtol=0, atol=limit, equal_nan=True)


@pytest.mark.parametrize("statistic", ["sum", "var"])
def test_the_fixed_order_depends_on_neither_the_batch_nor_the_strides(statistic):
    x = torch.randn(40, 9, 1001)
    whole = lastbit.reduce(x, statistic, (1, 2))
    assert_same_bits(lastbit.reduce(x[3], statistic, None), whole[3])
    turned = x.permute(2, 1, 0).contiguous().permute(2, 1, 0)
    assert_same_bits(lastbit.reduce(turned, statistic, (1, 2)), whole)
    assert not torch.equal(lastbit.reduce(turned, statistic, (1, 2), order="stock"), whole)


def test_a_slice_has_the_bits_that_it_has_in_the_whole():
    x = torch.randn(3, 7, 1002)[:, :5, 1:]  # No one pitch leads from row to row.
    sums = lastbit.reduce(x, order="stock")
    assert_same_bits(lastbit.row_sum(x, order="stock", out=torch.empty(3, 5)), sums)
    for i, j in itertools.product(range(3), range(5)):
        part = x[i : i + 1, j : j + 1]
        assert lastbit.reduce(part, order="stock", whole=x).item() == sums[i, j]
    assert not torch.equal(lastbit.reduce(x[:1], order="stock"), sums[:1])


def test_numpy_views_have_the_orders_of_tensors():
    x = torch.randn(70, 12, 300)[1:, :, 1:].transpose(0, 1)
    for axes in (0, 1, 2, (0, 2), None):
        found = lastbit.reduce_with_mean(x.numpy(), "std", axes, order="stock", keepdim=True)
        expected = lastbit.reduce_with_mean(x, "std", axes, order="stock", keepdim=True)
        assert_same_bits([torch.from_numpy(y) for y in found], expected)
    for function in (
        lambda x: lastbit.softmax(x, axis=1, order="stock"),
        lambda x: lastbit.group_norm(x, 3),
    ):
        assert_same_bits(torch.from_numpy(function(x.numpy())), function(x))


@pytest.mark.parametrize("order", ["fixed", "stock"])
@pytest.mark.parametrize(
    "shape, axes",
    [((), None), ((0, 3), 1), ((3, 0), 1), ((2,) * 8, (1, 6)), ((2,) * 8, (0, 2, 4, 5, 7))],
)
def test_any_shape_can_be_summed(shape, axes, order):
    x = torch.randint(9, shape).float()
    for keepdim in (False, True):
        found = lastbit.reduce(x, "sum", axes, keepdim=keepdim, order=order)
        assert_same_bits(found, x.sum(axes, keepdim))


def test_group_norm_gives_its_statistics():
    x, weight = torch.randn(2, 6, 4, 5), torch.randn(6)
    expected = torch.native_group_norm(x, weight, None, 2, 6, 20, 3, 1e-5)
    torch.testing.assert_close(lastbit.group_norm_with_statistics(x, 3, weight), expected)
    channels_last = x.contiguous(memory_format=torch.channels_last)
    assert_same_bits(lastbit.group_norm(channels_last, 3), lastbit.group_norm(x, 3))
    assert lastbit.group_norm(x[:0], 3).shape == F.group_norm(x[:0], 3).shape


X = np.ones((2, 6), np.float32)


@pytest.mark.parametrize(
    "kind, words, function",
    [
        (ValueError, "axes: expected an axis of", lambda: lastbit.reduce(X, "sum", 2)),
        (TypeError, "axes: expected an axis of", lambda: lastbit.reduce(X, "sum", 0.5)),
        (ValueError, "axes: expected distinct", lambda: lastbit.reduce(X, "sum", (1, -1))),
        (ValueError, "statistic: got 'max'", lambda: lastbit.reduce(X, "max")),
        (ValueError, "expected 'fixed' or 'stock'", lambda: lastbit.row_sum(X, order="gpu")),
        (ValueError, "whole: expected", lambda: lastbit.reduce(X, order="stock", whole=X.T)),
        (ValueError, "expected var or std", lambda: lastbit.reduce_with_mean(X, "sum")),
        (TypeError, "x: expected a torch.Tensor", lambda: lastbit.reduce([1.0])),
        (ValueError, "axis: expected an axis of", lambda: lastbit.softmax(X, axis=-3)),
        (ValueError, "one of fixed, stock", lambda: lastbit.softmax(X, order="gpu")),
        (ValueError, "a divisor of the 6 channels, got 4", lambda: lastbit.group_norm(X, 4)),
        (ValueError, r"bias: expected shape \[6\]", lambda: lastbit.group_norm(X, 2, bias=X)),
    ],
)
def test_bad_input(kind, words, function):
    with pytest.raises(kind, match=words):
        function()


def test_errors_speak_of_the_callers_function_and_axes():
    x = torch.ones(3, 4, 5)
    with pytest.raises(ValueError, match=r"y: expected shape \[3, 4, 5\], got \[3, 6, 5\]"):
        lastbit.softmax(x, axis=1, out=torch.empty(3, 6, 5))
    with pytest.raises(ValueError, match="row_sum: order: expected 'fixed' or 'stock', got 'gpu'"):
        lastbit.row_sum(x, order="gpu")
    with pytest.raises(TypeError, match="reduce: axes: expected an axis"):
        lastbit.reduce(x, axes=np.array([0, 1]))


@pytest.mark.parametrize("function", [lastbit.row_sum, lastbit.softmax])
def test_a_compiled_stock_order_follows_the_offset_of_each_call(function):
    def last_row(x):
        return function(x[1:], order="stock")

    compiled = torch.compile(last_row, backend="aot_eager")
    storage = torch.randn(40008, generator=torch.Generator().manual_seed(0))
    for offset in range(4):
        x = storage[offset : offset + 40002].view(2, 20001)
        assert_same_bits(compiled(x), last_row(x))
