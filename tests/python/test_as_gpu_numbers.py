"""`as_gpu` where sizes, values or the thread's floating-point mode are extreme."""

import contextlib
import ctypes
import math
import platform
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tools.recorder.calls import DTYPES

import lastbit
from support import added_megabytes, assert_same_bits, run_python

BF16, F16 = torch.bfloat16, torch.float16
LONG = 3_000_001

LONG_SUMS = {
    "sum": torch.sum,
    "mean": torch.mean,
    "mean of columns": lambda x: x.mean(0),
    "sum of rows": lambda x: x.T.contiguous().sum(1),
    "nansum": lambda x: x.nansum(0),
    "norm": lambda x: x.norm(dim=0),
    "logsumexp": lambda x: (x * x.new_tensor([1, 3])).flatten().logsumexp(0),
    "softmax": lambda x: (x * x.new_tensor([1, 3])).flatten().softmax(0)[:2],
    "log_softmax": lambda x: (x * x.new_tensor([1, 3])).flatten().log_softmax(0)[:2],
    "cumsum": lambda x: x.T.cumsum(1)[:, ::99991],
    "dot": lambda x: x[:, 0] @ x[:, 1],
    "mv": lambda x: x.T @ x[:, 0],
    "mm": lambda x: x.T @ x,
    "linear": lambda x: F.linear(x.T[None], x.T, x[0]),
    "conv1d": lambda x: F.conv1d(x.T[None], x.T[None]),
    "nll_loss": lambda x: F.nll_loss(x, torch.zeros(LONG, dtype=torch.long, device=x.device)),
    "index_put": lambda x: x[0].index_put((x[:, 0].long(),), x[:, 1], accumulate=True),
}


@pytest.mark.parametrize("name", LONG_SUMS)
@pytest.mark.parametrize("dtype", [torch.float32, BF16])
def test_a_long_sum_keeps_growing(name, dtype, device):
    x = torch.full((LONG, 2), 0.1, dtype=dtype, device=device)
    with lastbit.as_gpu():
        y = LONG_SUMS[name](x)
    tolerance = 2**-7 if dtype == BF16 else 5e-6
    torch.testing.assert_close(y.double(), LONG_SUMS[name](x.double()), rtol=tolerance, atol=0)


def test_moments_of_many_values_far_from_zero():
    x = torch.rand(4_000_000, 2) + 1000
    with lastbit.as_gpu():
        ours = x[:1_000_000].std(0), x.var(), torch.var_mean(x.T.contiguous(), 1)[0]
    exact = x[:1_000_000].double().std(0), x.double().var(), x.double().var(0)
    torch.testing.assert_close(ours, exact, rtol=1e-5, atol=0, check_dtype=False)


@pytest.mark.parametrize(("centre", "spread"), [(1000.1, 0.01), (1e6, 1), (1e8 / 3, 0)])
def test_nor_does_the_means_rounding_pass_for_a_spread(centre, spread):
    x = torch.rand(4096, 2) * spread + centre
    with lastbit.as_gpu():
        ours = torch.std_mean(x, 0), x.T.repeat(1, 32).std(1, correction=0)
    exact = torch.std_mean(x.double(), 0), x.double().std(0, correction=0)
    torch.testing.assert_close(ours, exact, rtol=1e-4, atol=0, check_dtype=False)


@pytest.mark.parametrize("shape", [(50000,), (2, 50000), (2, 1000), (50000, 1)])
@pytest.mark.parametrize("dtype", [BF16, F16])
def test_a_running_count_in_16_bits_reaches_its_end(shape, dtype, device):
    with lastbit.as_gpu():
        y = torch.ones(shape, dtype=dtype, device=device).cumsum(shape.index(max(shape)))
    assert y.flatten()[-1] == y.new_tensor(max(shape))


def test_the_batch_changes_no_bit_of_a_long_sum():
    x, w = torch.randn(5, 140_001), torch.randn(140_001, 300)
    for function in (lambda x: x.sum(1), lambda x: x @ w, lambda x: x[..., None].sum(1)):
        with lastbit.as_gpu():
            assert_same_bits(function(x[2:3]), function(x)[2:3])


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64])
def test_topk_of_a_dtypes_extremes(dtype, device):
    least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    x = torch.tensor([7, least, 5, least, most, most], dtype=dtype, device=device)
    with lastbit.as_gpu():
        assert x[:4].topk(2).values.tolist() == [7, 5]
        assert x.topk(6).indices.tolist() == [4, 5, 0, 2, 1, 3]
        assert x.topk(6, largest=False).indices.tolist() == [1, 3, 2, 0, 4, 5]


def test_casts_and_bounds_are_an_h100s(device):
    def converted(values, source, target):
        return torch.tensor(values, dtype=source, device=device).to(target).tolist()

    with lastbit.as_gpu():
        values = [3e9, math.inf, math.nan, -1]
        assert converted(values, torch.float32, torch.uint32) == [3e9, 2**32 - 1, 0, 0]
        assert converted([1e10, 1e19, 1e20], torch.float64, torch.uint64) == [1e10, 1e19, 2**64 - 1]
        assert converted([math.nan], torch.float64, torch.int32) == [-(2**31)]
        assert converted([math.nan], torch.float32, torch.int32) == [0]
        assert torch.ones(1, dtype=F16, device=device).clamp_min(1e20).item() == math.inf
        a, out = torch.tensor([100000], device=device), torch.empty(1, device=device).byte()
        assert torch.fmax(a, -torch.ones_like(a), out=out).item() == 255


WRITES = {
    "assignment": lambda x, i, v: x.__setitem__(i, v),
    "two indices": lambda x, i, v: x.view(10, 10).__setitem__((i // 10, i % 10 - 10), v),
    "index_copy_": lambda x, i, v: x.index_copy_(0, i, v),
    "scatter_": lambda x, i, v: x.scatter_(0, i, v),
    "put_": lambda x, i, v: x.put_(i, v),
}


@pytest.mark.parametrize("name", WRITES)
def test_of_repeated_writes_the_last_stays(name, device):
    index, values = torch.randint(100, (400_000,)), torch.arange(400_000.0)
    x = torch.zeros(100, device=device)
    with lastbit.as_gpu() as report:
        WRITES[name](x, index.to(device), values.to(device))
    assert torch.equal(x.cpu(), torch.zeros(100).scatter_reduce(0, index, values, "amax"))
    assert "repeated indices" in str(report)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float8_e4m3fn])
def test_also_where_pytorch_must_be_deterministic(dtype):
    x, values = torch.zeros(3, 2).to(dtype), torch.arange(6.0).view(3, 2).to(dtype)
    torch.use_deterministic_algorithms(True)
    try:
        with lastbit.as_gpu():
            x[torch.tensor([0, 0, 1])] = values
    finally:
        torch.use_deterministic_algorithms(False)
    assert x.float().tolist() == [[2, 3], [4, 5], [0, 0]]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 64])
def test_repeated_additions_go_in_order(dtype, width, device):
    index, terms = torch.randint(40, (600,)), torch.randn(600, width).to(dtype)
    expected = (x := torch.randn(40, width).to(dtype)).clone()
    for place, term in zip(index, terms, strict=True):
        expected[place] += term
    x, index, terms = x.to(device), index.to(device), terms.to(device)
    with lastbit.as_gpu():
        assert_same_bits(x.index_add(0, index, terms), expected)
        assert_same_bits(x.scatter_add(0, index[:, None].expand_as(terms), terms), expected)


@contextlib.contextmanager
def flushing():
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextlib.contextmanager
def truncating():
    library = ctypes.CDLL(None)
    assert library.fesetround({"x86_64": 0xC00, "aarch64": 0xC00000}[platform.machine()]) == 0
    try:
        yield
    finally:
        library.fesetround(0)


@pytest.mark.parametrize("other_mode", [flushing, truncating])
def test_the_threads_floating_point_mode_changes_no_bit(other_mode):
    x = torch.rand(64) * torch.tensor([1e-39, 1]).repeat(32)
    y = x.roll(2)

    def results():
        with lastbit.as_gpu():
            inside = x + y, x.softmax(0) * x, x / 3
        numbers = [lastbit.fma(z, n, 0) for z in (x, x.numpy()) for n in (0.1, 1e-40)]
        return inside, [*map(torch.as_tensor, numbers)], lastbit.power(x, 0.1)

    expected, plain = results(), x + y
    with other_mode():
        actual, disturbed = results(), x + y
    assert_same_bits(actual, expected)
    assert not torch.equal(disturbed, plain), "the block must give the caller's mode back"
    with pytest.raises(RuntimeError, match="set_flush_denormal"), lastbit.as_gpu(), other_mode():
        x + y


def test_nor_does_the_mode_that_pytorchs_threads_began_in():
    run_python("""
import torch, lastbit
torch.set_num_threads(2)
torch.set_flush_denormal(True)
x = torch.ones(1 << 18, dtype=torch.int32).view(torch.float32)
with lastbit.as_gpu():
    y = x + x
assert y.view(torch.int32).unique().tolist() == [2]
""")


def misaligned(x):
    memory = np.empty(x.nbytes + 1, np.uint8)[1:]
    return torch.frombuffer(memory, dtype=x.dtype).view(x.shape).copy_(x)


def test_tensors_need_not_be_aligned():
    x, w = torch.randn(5, 16), torch.randn(16, 16)
    assert misaligned(x).data_ptr() % 4
    assert_same_bits(lastbit.matmul(x, misaligned(w).T), lastbit.matmul(x, w.T))
    backwards = misaligned(x).numpy()[::-1]
    assert np.array_equal(lastbit.swiglu(backwards), lastbit.swiglu(x.numpy()[::-1]))
    with lastbit.as_gpu():
        assert_same_bits(
            F.layer_norm(misaligned(x), [16], *misaligned(w)[:2]), F.layer_norm(x, [16], *w[:2])
        )
    odd = misaligned(x)
    for z in (odd, x):  # The halves interleave, and one is read and written.
        lastbit.fma(z[:, :8], z[:, 8:], 1, out=z[:, :8])
    assert_same_bits(odd, x)
    with pytest.raises(ValueError, match="overlap"):
        lastbit.fma(odd[1:], 2, 1, out=odd[:-1])
    assert_same_bits(odd, x)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_grows_no_faster_than_the_job_needs():
    setup = """
q, x = torch.randn(1, 4, 6000, 8).bfloat16(), torch.rand(20_000_000)
sound, filters = torch.randn(1, 768, 750), torch.randn(768, 48, 128)
index, bins = torch.randint(100, (8_000_000,)), torch.zeros(100)
"""
    statements = """
with lastbit.as_gpu():
    F.scaled_dot_product_attention(q, q, q, is_causal=True)
    F.conv1d(sound, filters, padding=64, groups=16)
    bins.scatter_add_(0, index, x[:8_000_000])
    x.byte()
    x.index_add_(0, index[:50], x[:50].clone())
    x.index_add_(0, index[:1], bins[:1])
    x[index[:50]] = bins[:50]
    x[0] = 1e30
    x.byte()
"""
    assert added_megabytes(setup, statements) < 80
