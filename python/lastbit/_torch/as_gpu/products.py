"""Matrix products. None is rehearsed, since on some processors PyTorch's take far longer."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from lastbit._functions import matmul
from lastbit._report import Mode
from lastbit._torch import hooks
from lastbit._torch.as_gpu import long_sums
from lastbit._torch.as_gpu.operands import MAX_RANK, fma, is_aligned, is_integral, require_float
from lastbit._torch.as_gpu.table import Note, Unknown, replaces

NEEDS_SETTING = "which cuBLAS may split unless CUBLAS_WORKSPACE_CONFIG=:0:0"


def _has_aligned_rows(x: Tensor) -> bool:
    """Whether cuBLAS can move it in 16 bytes. If not, it takes the kernels of older cards."""
    if x.is_contiguous():
        return x.shape[-1] % 8 == 0 and is_aligned(x)
    steps = [step for step, length in zip(x.stride(), x.shape, strict=True) if length > 1]
    return all(n % 8 == 0 or n == 1 for n in steps) and is_aligned(x)


def _other_setting(dtype: torch.dtype) -> str | None:
    """A switch of PyTorch's that gives the GPU's products another order."""
    settings = torch.backends.cuda.matmul
    if dtype == torch.float32:
        precision = settings.fp32_precision
        return None if precision in ("ieee", "none") else f"float32 with {precision} allowed"
    if dtype == torch.float16 and settings.allow_fp16_accumulation:
        return "allow_fp16_accumulation"
    if not hooks.may_split_products(dtype):
        return "split sums forbidden, for which cuBLAS takes other kernels"
    return None


def _note_product(note: Note, a: Tensor, b: Tensor, is_batch: bool = False) -> None:
    require_float(a.dtype)
    if note.mode is Mode.PORTABLE:
        return
    depth, columns = b.shape[-2:]
    if setting := _other_setting(a.dtype):
        note(setting)
    elif a.dtype == torch.float32:
        if depth == 1 and not (a.signbit().any() or b.signbit().any()):
            return  # As in a rotary embedding. One term has no order, and here no zero has a sign.
        if not (is_batch and a.shape[-2] >= 37 and columns > 1 and depth <= 1024):
            note("float32, other than a batch with 37 rows or more, 2 columns and up to 1024 terms")
    elif depth % 8 or columns % 8 or not _has_aligned_rows(a) or not _has_aligned_rows(b):
        note("terms, columns or strides that are not multiples of 8")
    elif depth >= 2568:
        is_cut = long_sums.is_long_product(note.mode, a, b)
        note(
            "a sum that is added in parts"
            if is_cut
            else f"a sum of 2568 terms or more, {NEEDS_SETTING}"
        )


def _note_bias(note: Note, bias: Tensor) -> None:
    if bias.ndim == 1 and not (is_aligned(bias) and bias.is_contiguous()):
        note("a bias that is not contiguous, or starts inside a group of 16 bytes")


def _product(
    note: Note, rank: int, a: Tensor, b: Tensor, bias: Tensor | None = None, dtype: Any = None
) -> Tensor:
    if a.ndim != rank or b.ndim != rank or a.shape[:-2] != b.shape[:-2]:
        got = f"{[*a.shape]} and {[*b.shape]}"
        raise RuntimeError(f"expected two operands with {rank} axes and one batch size, got {got}")
    _note_product(note, a, b, is_batch=rank == 3 and len(a) > 1)
    return long_sums.product(note.mode, a, b, bias, dtype)


def _scaled_sum(
    note: Note, rank: int, c: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any
) -> Tensor | None:
    if is_integral(a.dtype):
        return None
    if c.dtype != a.dtype:
        raise RuntimeError(f"self: expected dtype {a.dtype}, got {c.dtype}")
    c.expand(*a.shape[:-1], b.shape[-1])  # PyTorch checks its shape even if it is not read.
    _note_bias(note, c)
    is_bias = beta == 1 and rank == 2 and c.shape == b.shape[-1:]
    if alpha == 1 and (beta == 0 or is_bias):
        return _product(note, rank, a, b, c if beta else None)
    sums = _product(note, rank, a, b, dtype=torch.float32)
    if alpha == 0:
        note("alpha=0")
        sums.zero_()  # Not even a NaN is read.
    if beta == 0:
        return (sums * alpha).to(a.dtype)
    if beta == 1 and a.dtype != torch.float32:
        if is_bias:
            return (sums * alpha + c).to(a.dtype)  # A bias joins before the rounding.
        return (sums * alpha).to(a.dtype) + c.expand(sums.shape)  # cuBLAS rounds, and then adds.
    return fma(a.dtype, alpha, sums, c.expand(sums.shape).float() * beta)


@replaces("mm", "mm.dtype", rehearsal=None)
def mm(note: Note, a: Tensor, b: Tensor, dtype: Any = None) -> Tensor | None:
    return None if is_integral(a.dtype) else _product(note, 2, a, b, dtype=dtype)


@replaces("bmm", "bmm.dtype", rehearsal=None)
def bmm(note: Note, a: Tensor, b: Tensor, dtype: Any = None) -> Tensor | None:
    return None if is_integral(a.dtype) else _product(note, 3, a, b, dtype=dtype)


@replaces("addmm", rehearsal=None)
def addmm(
    note: Note, c: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1
) -> Tensor | None:
    return _scaled_sum(note, 2, c, a, b, beta, alpha)


@replaces("baddbmm", rehearsal=None)
def baddbmm(
    note: Note, c: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1
) -> Tensor | None:
    return _scaled_sum(note, 3, c, a, b, beta, alpha)


@replaces("addmv", rehearsal=None)
def addmv(
    note: Note, c: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1
) -> Tensor | None:
    y = _scaled_sum(note, 2, c.unsqueeze(-1), a, b.unsqueeze(-1), beta, alpha)
    if y is not None:
        note("a product with a vector")
    return None if y is None else y.view(-1)


@replaces("mv", rehearsal=None)
def mv(note: Note, a: Tensor, b: Tensor) -> Tensor | None:
    return addmv(note, a.new_empty(()), a, b, beta=0)


@replaces("dot", "vdot", rehearsal=None)
def dot(note: Note, a: Tensor, b: Tensor) -> Tensor | None:
    y = mv(note, a.unsqueeze(0), b)
    return None if y is None else y.view(())


@replaces("linear", rehearsal=None)
def linear(note: Note, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """Caught whole, since PyTorch lets the strides decide whether the bias is fused."""
    if is_integral(input.dtype) or weight.ndim != 2 or input.ndim == 0:
        return None
    if bias is not None and (bias.shape != weight.shape[:1] or bias.dtype != input.dtype):
        return None
    transposed, is_portable = weight.T, note.mode is Mode.PORTABLE
    if is_portable:
        require_float(input.dtype)
    else:
        _note_product(note, input, transposed)
        if bias is not None:
            _note_bias(note, bias)
            if input.ndim != 2 and not input.is_contiguous():
                note("a bias, and an input that is not contiguous")
    if 1 < input.ndim <= MAX_RANK and not long_sums.is_long_product(note.mode, input, transposed):
        return matmul(input, transposed, bias, order="portable" if is_portable else None)
    rows = math.prod(input.shape[:-1])
    y = long_sums.product(note.mode, input.reshape(rows, input.shape[-1]), transposed, bias)
    return y.view(*input.shape[:-1], len(weight))


@replaces("_grouped_mm", rehearsal=None)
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
    _note_product(note, a, b)
    if ends[-1] < len(a):
        note("rows past the last offset, which the GPU leaves unwritten")
    y = a.new_zeros(len(a), b.shape[-1], dtype=out_dtype)
    for group, (begin, end) in enumerate(itertools.pairwise(ends)):
        if begin < end:
            y[begin:end] = long_sums.product(note.mode, a[begin:end], b[group], dtype=y.dtype)
    return y
