"""Sums, and what is made of them. An axis's place decides the order, and never its strides."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import lastbit
from lastbit._torch.as_gpu.operands import (
    apply,
    axis_of,
    by_rows,
    floating,
    is_integral,
    require_float,
    truncated,
)
from lastbit._torch.as_gpu.table import Note, Unknown, ignore, replaces

Axes = Sequence[int] | None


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
    elif width >= 128 and (
        width * rows.itemsize % 16 or rows.storage_offset() * rows.itemsize % 16
    ):
        note("long rows that are not whole groups of 16 bytes")
    elif not rows.is_contiguous():
        note("rows that are not contiguous")


def _sum_of_columns(x: Tensor) -> Tensor:
    """Along the middle one of three axes: element i joins accumulator i mod 4."""
    outer, length, inner = x.shape
    rounds, rest = divmod(length, 4)
    whole = x[:, : 4 * rounds].reshape(outer, rounds, 4 * inner)
    sums = lastbit.matmul(x.new_ones(1, rounds), whole, order="portable", dtype=torch.float32)
    sums = sums.view(outer, 4, inner)
    sums[:, :rest] += x[:, 4 * rounds :]
    return sums[:, 0] + sums[:, 1] + sums[:, 2] + sums[:, 3]


def _reduce(
    note: Note, x: Tensor, dims: Axes, keepdim: bool, dtype: torch.dtype, mean: bool
) -> Tensor:
    require_float(dtype)
    if dtype != x.dtype and not (
        dtype == torch.float32 and x.dtype in (torch.bfloat16, torch.float16)
    ):
        x = x.to(dtype)
    axes = _axes_of(x, dims)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape) if keepdim or axis in kept]
    length = math.prod([x.shape[axis] for axis in axes])
    before = [axis for axis in kept if axis < axes[-1]] if axes else []
    after = kept[len(before) :]
    outer, inner = (math.prod([x.shape[axis] for axis in part]) for part in (before, after))
    moved = x if len(axes) == 1 else x.permute(before + axes + after)
    if not moved.is_contiguous() and length > 2:
        note("a tensor that is not contiguous, or axes that are not neighbours")
        note = ignore
    if not after:
        rows = moved.reshape(outer, length)
        _note_rows(note, rows)
        return (lastbit.row_mean if mean else lastbit.row_sum)(rows, dtype=dtype).view(shape)
    if length >= 64 or (inner == 1 and length > 2):
        note("an outer axis of 64 or more, or with nothing behind it")
    total = _sum_of_columns(moved.reshape(outer, length, inner))
    if mean:
        total *= total.new_tensor(length).reciprocal()
    return total.to(dtype).view(shape)


@replaces("sum", "sum.dim_IntList")
def total(
    note: Note, x: Tensor, dim: Axes = None, keepdim: bool = False, dtype: Any = None
) -> Tensor | None:
    if is_integral(dtype or x.dtype):
        axes = None if dim is None else [*dim]
        return None if is_integral(x.dtype) else truncated(x, dtype).sum(axes, keepdim, dtype=dtype)
    return _reduce(note, x, dim, keepdim, dtype or x.dtype, mean=False)


@replaces("nansum")
def nansum(
    note: Note, x: Tensor, dim: Axes = None, keepdim: bool = False, dtype: Any = None
) -> Tensor | None:
    return total(note, x.masked_fill(x.isnan(), 0), dim, keepdim, dtype)


@replaces("mean", "mean.dim")
def mean(
    note: Note, x: Tensor, dim: Axes = None, keepdim: bool = False, dtype: Any = None
) -> Tensor | None:
    if is_integral(dtype or x.dtype):
        return None  # For PyTorch to refuse.
    return _reduce(note, x, dim, keepdim, dtype or x.dtype, mean=True)


def _moments(
    note: Note, x: Tensor, dim: Axes, correction: Any, keepdim: bool
) -> tuple[Tensor, Tensor]:
    """The variance and the mean in float32, in two passes."""
    require_float(x.dtype)
    note("an order of lastbit's own")
    centre = _reduce(ignore, x, dim, True, torch.float32, mean=True)
    distance = x.float() - centre
    squares = _reduce(ignore, distance * distance, dim, keepdim, torch.float32, mean=False)
    count = x.numel() // max(centre.numel(), 1) - (1 if correction is None else correction)
    return squares / squares.new_tensor(max(count, 0)), centre.view(squares.shape)


@replaces("var_mean.correction")
def var_mean(
    note: Note, x: Tensor, dim: Axes = None, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    variance, centre = _moments(note, x, dim, correction, keepdim)
    return variance.to(x.dtype), centre.to(x.dtype)


@replaces("var.correction")
def var(
    note: Note, x: Tensor, dim: Axes = None, correction: Any = None, keepdim: bool = False
) -> Tensor:
    return _moments(note, x, dim, correction, keepdim)[0].to(x.dtype)


@replaces("std.correction")
def std(
    note: Note, x: Tensor, dim: Axes = None, correction: Any = None, keepdim: bool = False
) -> Tensor:
    return apply("sqrt_precise", _moments(note, x, dim, correction, keepdim)[0]).to(x.dtype)


@replaces("linalg_vector_norm")
def vector_norm(
    note: Note, x: Tensor, ord: Any = 2, dim: Axes = None, keepdim: bool = False, dtype: Any = None
) -> Tensor | None:
    dtype = require_float(dtype or x.dtype)
    if abs(ord) == math.inf:
        return None
    if ord not in (1, 2):
        raise Unknown(f"of order {ord}")
    note("an order of lastbit's own")
    wide = x.to(dtype).float()
    norm = _reduce(ignore, wide.abs() if ord == 1 else wide * wide, dim, keepdim, wide.dtype, False)
    return (norm if ord == 1 else apply("sqrt_precise", norm)).to(dtype)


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
        return None if is_integral(x.dtype) else truncated(x, dtype).cumsum(dim, dtype=dtype)
    x, axis = x.to(require_float(dtype or x.dtype)), axis_of(x, dim)
    length = x.shape[axis] if x.ndim else 1
    if x.numel() == length > 2:
        note("a single row")
    if axis < x.ndim - 1:
        y = by_rows(lambda rows: lastbit.cumsum(rows, sequential=True), x.movedim(axis, -1))
        return y.movedim(-1, axis).contiguous()
    # The GPU widens its tree where rows are few for their length.
    excess = (length - 1).bit_length() - (x.numel() // max(length, 1) - 1).bit_length()
    if length > 32 and not -9 <= excess <= 0:
        note("rows longer than 32, and not 1 to 512 times as many as they are long")
    return by_rows(lastbit.cumsum, x)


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
