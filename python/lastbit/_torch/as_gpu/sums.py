"""Sums, and what is made of them. Only in the stock orders do strides change a bit."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lastbit import _functions as kernels
from lastbit._report import Mode
from lastbit._torch.as_gpu import long_sums
from lastbit._torch.as_gpu.operands import (
    FLOATS,
    apply,
    axis_of,
    by_rows,
    cast,
    floating,
    in_dtype,
    is_aligned,
    is_integral,
    require_float,
)
from lastbit._torch.as_gpu.table import Note, Unknown, ignore, replaces

Axes = Sequence[int] | None

_FEW_OR_MANY_ROWS = "rows longer than 32, and not 1 to 512 times as many as they are long"


def _axes_of(x: Tensor, dims: Axes) -> list[int]:
    axes = sorted(axis_of(x, dim) for dim in dims or range(x.ndim))
    if len(set(axes)) < len(axes):
        raise RuntimeError(f"dim: expected distinct axes, got {dims}")
    return axes if x.ndim else []


def _note_rows(note: Note, rows: Tensor) -> None:
    width = rows.shape[-1]
    if width <= 2:  # Every order gives the same.
        return
    if rows.numel() < 16 * width:
        note("fewer than 16 rows")
    elif width > 8160:
        note("rows longer than 8160")
    elif width >= 128 and (width * rows.itemsize % 16 or not is_aligned(rows)):
        note("long rows that are not whole groups of 16 bytes")
    elif not rows.is_contiguous():
        note("rows that are not contiguous")


def _has_plain_factor(results: int, length: int) -> bool:
    """The GPU's mean multiplies by the count of results over that of elements, both in float32."""
    share = in_dtype(results, torch.float32) / in_dtype(results * length, torch.float32)
    return in_dtype(share, torch.float32) == in_dtype(1 / length, torch.float32)


def _takes_stock_order(note: Note, x: Tensor) -> bool:
    if note.mode is not Mode.STOCK or x.ndim == 0 or x.numel() == 0:
        return False
    spans = [(length - 1) * stride for length, stride in zip(x.shape, x.stride(), strict=True)]
    if (sum(spans) + 1) * x.itemsize >= 2**31:
        note("2 GiB or more, which the GPU sums in pieces")
    elif any(length > 1 and span == 0 for length, span in zip(x.shape, spans, strict=True)):
        note("a broadcast axis")
    return True


def _as_read(x: Tensor, dtype: torch.dtype) -> Tensor:
    """The GPU widens 16 bits as it reads them, and casts anything else first."""
    return x if require_float(dtype) == torch.float32 and x.dtype in FLOATS else cast(x, dtype)


def _in_stock_order(x: Tensor, statistic: Any, dims: Axes, keepdim: bool, dtype: Any) -> Tensor:
    axes = _axes_of(x, dims)
    return kernels.reduce(x, statistic, axes, keepdim=keepdim, order="stock", dtype=dtype)


def _reduce(
    note: Note, x: Tensor, dims: Axes, keepdim: bool, dtype: torch.dtype, mean: bool
) -> Tensor:
    x = _as_read(x, dtype)
    if _takes_stock_order(note, x):
        return _in_stock_order(x, "mean" if mean else "sum", dims, keepdim, dtype)
    if x.ndim and dims in ([-1], [x.ndim - 1]):  # Each norm of a decoding step comes this way.
        *shape, length = x.shape
        outer, inner, is_inner, moved = math.prod(shape), 1, True, x
        shape += [1] * keepdim
    else:
        axes = _axes_of(x, dims)
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        shape = [
            1 if axis in axes else n for axis, n in enumerate(x.shape) if keepdim or axis in kept
        ]
        before = [axis for axis in kept if axis < axes[-1]] if axes else []
        after = kept[len(before) :]
        outer, length, inner = (math.prod([x.shape[i] for i in p]) for p in (before, axes, after))
        is_inner, moved = not after, x.permute(before + axes + after)
    if not moved.is_contiguous() and length > 2:
        note("a tensor that is not contiguous, or axes that are not neighbours")
        note = ignore
    if x.numel() * x.itemsize >= 2**31:
        note("2 GiB or more, which the GPU sums in pieces")
    elif mean and x.numel() > 2**24 and not _has_plain_factor(outer * inner, length):
        note("so many elements that the GPU rounds their count")
    if is_inner:
        rows = moved.reshape(outer, length)
        _note_rows(note, rows)
        if length <= long_sums.LONGEST_ROW:
            return (kernels.row_mean if mean else kernels.row_sum)(rows, dtype=dtype).view(shape)
        total = long_sums.of_rows(rows)
    else:
        if length >= 64 or (inner == 1 and length > 2):
            note("an outer axis of 64 or more, or with nothing behind it")
        total = long_sums.of_columns(moved.reshape(outer, length, inner))
    if mean:
        total *= total.new_tensor(length).reciprocal()
    return total.to(dtype).view(shape)


@replaces("sum", "sum.dim_IntList")
def total(
    note: Note, x: Tensor, dim: Axes = None, keepdim: bool = False, dtype: Any = None
) -> Tensor | None:
    if is_integral(dtype or x.dtype):
        axes = None if dim is None else [*dim]
        return None if is_integral(x.dtype) else cast(x, dtype).sum(axes, keepdim, dtype=dtype)
    return _reduce(note, x, dim, keepdim, dtype or x.dtype, mean=False)


@replaces("nansum")
def nansum(
    note: Note, x: Tensor, dim: Axes = None, keepdim: bool = False, dtype: Any = None
) -> Tensor | None:
    if x.is_floating_point():
        note("an order of lastbit's own")
    return total(ignore, x.masked_fill(x.isnan(), 0), dim, keepdim, dtype)


@replaces("mean", "mean.dim")
def mean(
    note: Note, x: Tensor, dim: Axes = None, keepdim: bool = False, dtype: Any = None
) -> Tensor | None:
    if is_integral(dtype or x.dtype):
        return None  # For PyTorch to refuse.
    return _reduce(note, x, dim, keepdim, dtype or x.dtype, mean=True)


def _own_moments(x: Tensor, dim: Axes, correction: Any, keepdim: bool) -> tuple[Tensor, Tensor]:
    """The variance and the mean in float32, in two passes."""

    def reduced(terms: Tensor, mean: bool) -> Tensor:
        return _reduce(ignore, terms, dim, True, torch.float32, mean)

    centre = reduced(x, mean=True)
    distance, count = x.float() - centre, x.numel() // max(centre.numel(), 1)
    squares, drift = reduced(distance * distance, mean=False), reduced(distance, mean=True)
    # Far from zero, the mean's own rounding error can outweigh the spread.
    matters = drift * drift * count > squares * 2**-20
    if matters.any():
        squares = torch.where(matters, reduced(distance.sub_(drift).square_(), mean=False), squares)
        centre = torch.where(matters, centre + drift, centre)
    variance = squares / squares.new_tensor(max(count - correction, 0))
    axes = [] if keepdim else _axes_of(x, dim)
    return variance.squeeze(axes), centre.squeeze(axes)


def _spread(
    statistic: Any,
    with_mean: bool,
    note: Note,
    x: Tensor,
    dim: Axes = None,
    correction: Any = None,
    keepdim: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    require_float(x.dtype)
    correction = 1 if correction is None else correction
    if _takes_stock_order(note, x):
        y, centre = kernels.reduce_with_mean(
            x, statistic, _axes_of(x, dim), keepdim=keepdim, correction=correction, order="stock"
        )
    else:
        note("an order of lastbit's own")
        y, centre = _own_moments(x, dim, correction, keepdim)
        y = apply("sqrt_precise", y) if statistic == "std" else y
    return (y.to(x.dtype), centre.to(x.dtype)) if with_mean else y.to(x.dtype)


for _statistic in ("var", "std"):
    replaces(f"{_statistic}.correction")(functools.partial(_spread, _statistic, False))
    replaces(f"{_statistic}_mean.correction")(functools.partial(_spread, _statistic, True))


@replaces("linalg_vector_norm")
def vector_norm(
    note: Note, x: Tensor, ord: Any = 2, dim: Axes = None, keepdim: bool = False, dtype: Any = None
) -> Tensor | None:
    dtype = require_float(dtype or x.dtype)
    if abs(ord) == math.inf:
        return None
    if ord not in (1, 2):
        raise Unknown(f"of order {ord}")
    if _takes_stock_order(note, x):
        return _in_stock_order(_as_read(x, dtype), f"norm{int(ord)}", dim, keepdim, dtype)
    note("an order of lastbit's own")
    wide = cast(x, dtype).float()
    norm = _reduce(ignore, wide.abs() if ord == 1 else wide * wide, dim, keepdim, wide.dtype, False)
    return (norm if ord == 1 else apply("sqrt_precise", norm)).to(dtype)


@replaces("norm.Scalar", "norm.ScalarOpt_dim")
def old_norm(
    note: Note, x: Tensor, p: Any = None, dim: Axes = None, keepdim: bool = False
) -> Tensor | None:
    """`weight_norm` still calls it."""
    return vector_norm(note, x, 2 if p is None else p, dim, keepdim)


@replaces("logsumexp")
def logsumexp(note: Note, x: Tensor, dim: Axes, keepdim: bool = False) -> Tensor | None:
    x = floating(x)
    if x.numel() == 0:
        return None
    largest = x.amax(list(dim or ()), keepdim=True)
    largest = largest.masked_fill(largest.isinf(), 0)
    sums = _reduce(note, apply("exp_precise", x - largest), dim, keepdim, x.dtype, mean=False)
    return apply("log_precise", sums) + largest.view(sums.shape)


@replaces("cumsum")
def cumsum(note: Note, x: Tensor, dim: int, dtype: Any = None) -> Tensor | None:
    if is_integral(dtype or x.dtype):
        return None if is_integral(x.dtype) else cast(x, dtype).cumsum(dim, dtype=dtype)
    x, axis = cast(x, require_float(dtype or x.dtype)), axis_of(x, dim)
    length = x.shape[axis] if x.ndim else 1
    is_single, is_outer = x.numel() == length, axis < x.ndim - 1
    # The GPU widens its tree where rows are few for their length.
    excess = (length - 1).bit_length() - (x.numel() // max(length, 1) - 1).bit_length()
    is_known = not is_single and (is_outer or length <= 32 or -9 <= excess <= 0)
    is_known = is_known and note.mode is not Mode.PORTABLE  # There the batch has no say.
    if not is_known and x.ndim:
        note("a single row" if is_single else _FEW_OR_MANY_ROWS)
    rows = x.movedim(axis, -1) if is_outer else x
    # There the GPU's wider tree loses less than the kernel's order would.
    if not is_known and x.numel() and length > (256 if x.itemsize == 2 else 1 << 14):
        y = long_sums.running(rows.reshape(-1, length)).to(x.dtype).reshape(rows.shape)
    else:
        y = by_rows(lambda rows: kernels.cumsum(rows, sequential=is_outer), rows)
    return y.movedim(-1, axis) if is_outer else y


@replaces("nll_loss_forward")
def nll_loss(
    note: Note, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    dtype = require_float(x.dtype)
    none, averaged = 0, 1  # PyTorch's numbers for `reduction`.
    losses, _ = torch.ops.aten.nll_loss_forward(x, target, weight, none, ignore_index)
    if reduction == none and x.ndim > 1:
        return losses, x.new_zeros(())
    counted = target != ignore_index
    weights = counted if weight is None else weight[(target * counted).long()] * counted
    note("an order of lastbit's own")
    loss, count = (_reduce(ignore, t, None, False, torch.float32, False) for t in (losses, weights))
    return (loss / count if reduction == averaged else loss).to(dtype), count.to(dtype)
