"""Matrix products and convolutions."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import lastbit
from lastbit._torch.as_gpu.operands import MAX_RANK, fma, is_integral, require_float
from lastbit._torch.as_gpu.table import Note, Unknown, replaces


def _is_aligned(x: Tensor) -> bool:
    """Whether cuBLAS can move it in 16 bytes. If not, it takes the kernels of older cards."""
    if x.is_contiguous():
        return (x.shape[-1] | int(x.storage_offset())) % 8 == 0
    steps = [step for step, length in zip(x.stride(), x.shape, strict=True) if length > 1]
    return all(n % 8 == 0 or n == 1 for n in steps) and int(x.storage_offset()) % 8 == 0


def _note_product(note: Note, a: Tensor, b: Tensor, rows: int, is_batch: bool = False) -> None:
    depth, columns = b.shape[-2:]
    if require_float(a.dtype) != torch.float32:
        if depth > 1536 and (rows < 512 or depth > 14336):
            note("a sum of over 1536 terms, which cuBLAS may split")
        elif depth % 8 or columns % 8 or not _is_aligned(a) or not _is_aligned(b):
            note("terms, columns or strides that are not multiples of 8")
    elif torch.backends.cuda.matmul.fp32_precision == "tf32":
        note("float32 with tf32 allowed")
    elif not (is_batch and rows >= 37 and depth <= 1024):
        note("float32, other than a batch with 37 rows or more and at most 1024 terms")


def _product(
    note: Note, rank: int, a: Tensor, b: Tensor, bias: Tensor | None = None, dtype: Any = None
) -> Tensor:
    if a.ndim != rank or b.ndim != rank or a.shape[:-2] != b.shape[:-2]:
        got = f"{[*a.shape]} and {[*b.shape]}"
        raise RuntimeError(f"expected two operands with {rank} axes and one batch size, got {got}")
    _note_product(note, a, b, a.shape[-2], is_batch=rank == 3 and len(a) > 1)
    return lastbit.matmul(a, b, bias, dtype=dtype)


def _scaled_sum(
    note: Note, rank: int, c: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any
) -> Tensor | None:
    if is_integral(a.dtype):
        return None
    if c.dtype != a.dtype:
        raise RuntimeError(f"self: expected dtype {a.dtype}, got {c.dtype}")
    if alpha == 1 and (beta == 0 or (beta == 1 and c.shape == b.shape[-1:])):
        return _product(note, rank, a, b, c if beta else None)
    sums = _product(note, rank, a, b, dtype=torch.float32)
    if beta == 0:
        return (sums * alpha).to(a.dtype)
    if beta == 1 and a.dtype != torch.float32:
        return (sums * alpha).to(a.dtype) + c.expand(sums.shape)  # cuBLAS rounds, and then adds.
    return fma(a.dtype, alpha, sums, c.expand(sums.shape).float() * beta)


@replaces("mm", "mm.dtype")
def mm(note: Note, a: Tensor, b: Tensor, dtype: Any = None) -> Tensor | None:
    return None if is_integral(a.dtype) else _product(note, 2, a, b, dtype=dtype)


@replaces("bmm", "bmm.dtype")
def bmm(note: Note, a: Tensor, b: Tensor, dtype: Any = None) -> Tensor | None:
    return None if is_integral(a.dtype) else _product(note, 3, a, b, dtype=dtype)


@replaces("addmm")
def addmm(
    note: Note, c: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1
) -> Tensor | None:
    return _scaled_sum(note, 2, c, a, b, beta, alpha)


@replaces("baddbmm")
def baddbmm(
    note: Note, c: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1
) -> Tensor | None:
    return _scaled_sum(note, 3, c, a, b, beta, alpha)


@replaces("addmv")
def addmv(
    note: Note, c: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1
) -> Tensor | None:
    y = _scaled_sum(note, 2, c.unsqueeze(-1), a, b.unsqueeze(-1), beta, alpha)
    if y is not None:
        note("a product with a vector")
    return None if y is None else y.view(-1)


@replaces("mv")
def mv(note: Note, a: Tensor, b: Tensor) -> Tensor | None:
    return addmv(note, a.new_empty(()), a, b, beta=0)


@replaces("dot", "vdot")
def dot(note: Note, a: Tensor, b: Tensor) -> Tensor | None:
    y = mv(note, a.unsqueeze(0), b)
    return None if y is None else y.view(())


@replaces("linear")
def linear(note: Note, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """Caught whole, since PyTorch lets the strides decide whether the bias is fused."""
    if is_integral(input.dtype) or weight.ndim != 2 or input.ndim == 0:
        return None
    if bias is not None and (bias.shape != weight.shape[:1] or bias.dtype != input.dtype):
        return None
    rows = math.prod(input.shape[:-1])
    transposed = weight.T
    _note_product(note, input, transposed, rows)
    if bias is not None and input.ndim != 2 and not input.is_contiguous():
        note("a bias, and an input that is not contiguous")
    if 1 < input.ndim <= MAX_RANK:
        return lastbit.matmul(input, transposed, bias)
    y = lastbit.matmul(input.reshape(rows, input.shape[-1]), transposed, bias)
    return y.view(*input.shape[:-1], len(weight))


@replaces("_grouped_mm")
def grouped_mm(
    note: Note,
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: Any = None,
) -> Tensor:
    """The experts of a mixture: the rows of `a` up to each offset meet the next matrix of `b`."""
    if a.ndim != 2 or b.ndim != 3 or offs is None or bias is not None:
        raise Unknown("other than rows by a stack of matrices, without a bias")
    ends = [0, *offs.tolist()]
    if len(offs) != len(b) or ends != sorted(ends) or ends[-1] > len(a):
        expected = f"expected {len(b)} rising offsets up to {len(a)}"
        raise RuntimeError(f"grouped_mm: offs: {expected}, got {ends[1:]}")
    _note_product(note, a, b, rows=1)
    y = a.new_zeros(len(a), b.shape[-1], dtype=out_dtype)
    for group, (begin, end) in enumerate(itertools.pairwise(ends)):
        if begin < end:
            lastbit.matmul(a[begin:end], b[group], out=y[begin:end])
    return y


def _windows(x: Tensor, kernel: Sequence[int], *spacing: Sequence[int]) -> Tensor:
    """A view `[batch, channel, *places, *taps]` of the padded input."""
    stride, padding, dilation = (list(v) * (len(kernel) // len(v)) for v in spacing)
    x = F.pad(x, [side for pad in reversed(padding) for side in (pad, pad)])
    for axis, taps in enumerate(kernel):
        x = x.unfold(2 + axis, (taps - 1) * dilation[axis] + 1, stride[axis])
        x = x[..., :: dilation[axis]]
    return x


def _depthwise(note: Note, windows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    kernel, dtype = weight.shape[2:], weight.dtype
    if len(kernel) > 1 or kernel[0] > 4:
        note("a depthwise filter with several axes, or wider than 4")
    channels = (len(weight), *[1] * len(kernel))
    starts_at_bias = bias is not None and dtype != torch.float16
    sums: Any = bias.view(channels) if bias is not None and starts_at_bias else 0.0
    for tap in itertools.product(*map(range, kernel)):
        index: Any = (..., *tap)
        sums = fma(torch.float32, windows[index], weight[index].reshape(channels), sums)
    y = sums.to(dtype).contiguous()
    return y if bias is None or starts_at_bias else y + bias.view(channels)


@replaces("convolution")
def convolution(
    note: Note,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor | None:
    if is_integral(x.dtype):
        return None
    if transposed:
        raise Unknown("transposed")
    for name, tensor in (("weight", weight), ("bias", bias)):
        if tensor is not None and tensor.dtype != require_float(x.dtype):
            raise RuntimeError(f"convolution: {name}: expected dtype {x.dtype}, got {tensor.dtype}")
    if x.ndim != weight.ndim or x.shape[1] != weight.shape[1] * groups or len(weight) % groups:
        expected = f"expected {groups} groups that fit the input {[*x.shape]}"
        raise RuntimeError(f"convolution: weight: {expected}, got {[*weight.shape]}")
    rank = x.ndim - 2
    windows = _windows(x, weight.shape[2:], stride, padding, dilation)
    if groups == x.shape[1] == len(weight) > 1:
        return _depthwise(note, windows, weight, bias)
    note("a convolution that is not depthwise")
    places = windows.shape[2 : 2 + rank]
    by_place = windows.unflatten(1, (groups, -1)).movedim(2, 2 + rank)
    rows = by_place.reshape(len(x), groups, math.prod(places), weight[0].numel())
    filters = weight.reshape(groups, -1, weight[0].numel())
    sums = lastbit.matmul(rows, filters.mT, dtype=torch.float32).mT
    sums = sums.reshape(len(x), len(weight), *places)
    return (
        (sums if bias is None else sums + bias.view(len(weight), *[1] * rank))
        .to(x.dtype)
        .contiguous()
    )
