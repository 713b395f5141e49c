"""Operators that select among values or places. Among equal values the lowest index goes first."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lastbit._torch.as_gpu.operands import FLOATS, axis_of, is_integral, require_float
from lastbit._torch.as_gpu.table import Note, Replacement, Unknown, replaces

_TIES = "equal values, whose order the GPU leaves open"


def _keys(x: Tensor) -> Tensor:
    """Integers in the order of `x`, in which both zeros are equal and every NaN is the largest."""
    if is_integral(x.dtype):
        return x
    if x.dtype not in (*FLOATS, torch.float64):
        raise Unknown(f"in {x.dtype}")
    bits = x.view(torch.int64) if x.itemsize == 8 else x.float().view(torch.int32)
    most = torch.iinfo(bits.dtype).max
    return torch.where(bits < 0, -(bits & most), bits).masked_fill_(x.isnan(), most)


def _note_negative_nans(note: Note, x: Tensor) -> None:
    if x.is_floating_point() and (x.isnan() & x.signbit()).any():
        note("a NaN with its sign set, which the GPU may put first")


def _has_ties(ordered: Tensor, dim: int) -> bool:
    ordered = ordered.movedim(dim, 0)
    return ordered.ndim > 0 and bool((ordered[1:] == ordered[:-1]).any())


@replaces("sort.stable")
def stable_sort(
    note: Note, x: Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False
) -> tuple[Tensor, Tensor]:
    keys, indices = _keys(x).sort(stable=True, dim=dim, descending=descending)
    _note_negative_nans(note, x)
    # Only short rows have a kernel that is not stable.
    if not stable and x.ndim and x.shape[dim] <= 32 and _has_ties(keys, dim):
        note(_TIES)
    return x.gather(dim, indices), indices


@replaces("sort")
def sort(note: Note, x: Tensor, dim: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    return stable_sort(note, x, stable=False, dim=dim, descending=descending)


@replaces("topk")
def topk(
    note: Note, x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor] | None:
    axis = axis_of(x, dim)
    if x.ndim == 0 or not 0 < k <= x.shape[axis]:
        return None
    keys, length = _keys(x).movedim(axis, -1), x.shape[axis]
    with_next = min(k + 1, length)
    if keys.itemsize == 8 or keys.dtype == torch.uint32 or length > 2**32:
        order = keys.argsort(stable=True, descending=largest)[..., :with_next]
    else:  # The index in the low half of a key breaks the ties.
        places = torch.arange(length, device=x.device)
        unique = keys.long() * 2**32 + (places.flip(0) if largest else places)
        order = unique.topk(with_next, -1, largest)[1]
    _note_negative_nans(note, x)
    if not sorted and k > 1:
        note("sorted=False, whose order the GPU leaves open")
    elif _has_ties(keys.gather(-1, order), -1):
        note(_TIES)
    indices = order[..., :k].movedim(-1, axis).contiguous()
    return x.gather(axis, indices), indices


def _extreme(reduce: Any, negative: bool) -> Replacement:
    """Of the two zeros, the largest is +0."""

    def replacement(
        note: Note, x: Tensor, dim: Sequence[int] = (), keepdim: bool = False
    ) -> Tensor | None:
        if not x.is_floating_point() or x.numel() == 0:
            return None
        y = reduce(x, dim, keepdim)
        if not (y == 0).any():
            return y
        zeros = [
            ((x == 0) & (x.signbit() == sign)).amax([*dim], keepdim)
            for sign in (negative, not negative)
        ]
        if ((y == 0) & zeros[0] & zeros[1]).any():
            note("zeros of both signs")
        return y.masked_fill((y == 0) & zeros[0], -0.0 if negative else 0.0)

    return replacement


_largest = replaces("amax", "max")(_extreme(torch.amax, negative=False))
_least = replaces("amin", "min")(_extreme(torch.amin, negative=True))


@replaces("aminmax")
def aminmax(note: Note, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if not x.is_floating_point() or x.numel() == 0:
        return None
    axes = () if dim is None else (dim,)
    return _least(note, x, axes, keepdim), _largest(note, x, axes, keepdim)


@replaces("max.dim", "min.dim")
def with_index(note: Note, *args: Any) -> None:
    """These take the first of equal values, on every device."""


@replaces("histc", rehearsal=None)
def histc(note: Note, x: Tensor, bins: int = 100, min: Any = 0, max: Any = 0) -> Tensor:
    """Mixtures of experts count their tokens with it. Only the GPU's takes integers."""
    values = x.long() if is_integral(x.dtype) else x.to(require_float(x.dtype)).float()
    if min == max and x.numel():
        min, max = (end.item() for end in values.aminmax())
    low, high = values.new_tensor([min - 1, max + 1] if min == max else [min, max])
    if (
        bins <= 0
        or not (low < high and low.isfinite() and high.isfinite())
        or x.dtype == torch.bool
    ):
        raise RuntimeError(f"histc: expected bins over a finite range, got {bins} in {[min, max]}")
    inside = values[(values >= low) & (values <= high)]
    if ((high - low) * bins).isinf():
        note("a range so wide that the GPU overflows")
        inside, low, high = inside.double(), low.double(), high.double()
    places = ((inside - low) * bins).div(high - low, rounding_mode="trunc")
    counts = places.long().clamp_(max=bins - 1).bincount(minlength=bins)
    if x.is_floating_point() and (x.itemsize == 2 or counts.max() > 2**24):
        note("counts that the GPU cannot hold in this dtype")
    return counts.to(x.dtype)
