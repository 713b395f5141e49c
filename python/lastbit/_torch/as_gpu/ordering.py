"""Operators that have to settle ties or repeated indices. The lowest index goes first."""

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
    largest = torch.iinfo(bits.dtype).max
    return torch.where(bits < 0, -(bits & largest), bits).masked_fill_(x.isnan(), largest)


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
    if keys.itemsize == 8:
        order = keys.argsort(stable=True, descending=largest)[..., :with_next]
    else:  # The index in the low half of a key breaks the ties.
        places = torch.arange(length, device=x.device)
        order = (keys.long() * 2**32 + (-places if largest else places)).topk(
            with_next, -1, largest
        )[1]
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


replaces("amax", "max")(_extreme(torch.amax, negative=False))
replaces("amin", "min")(_extreme(torch.amin, negative=True))


@replaces("max.dim", "min.dim", "scatter.src", "scatter.value")
def exact_overload(note: Note, *args: Any) -> None:
    """These are exact, unlike others of their names."""


def _add_in_order(note: Note, target: Tensor, index: Tensor, source: Tensor) -> None:
    """target[index] += source. Each round takes the first of an index's remaining terms."""
    ordered, terms = index.long().sort(stable=True)
    turns = torch.arange(len(index), device=index.device) - torch.searchsorted(ordered, ordered)
    counts = turns.bincount().tolist()
    if len(counts) > 1:
        note("repeated indices, which the GPU adds in any order")
    for chosen in terms[turns.argsort(stable=True)].split(counts) if counts else ():
        rows = index[chosen].long()
        target.index_copy_(0, rows, target.index_select(0, rows) + source[chosen])


def _places(x: Tensor) -> Tensor:
    return torch.arange(x.numel(), device=x.device).view(x.shape)


def _added_at(note: Note, x: Tensor, places: Tensor, source: Tensor) -> Tensor:
    y = x.clone(memory_format=torch.contiguous_format)
    _add_in_order(note, y.view(-1), places.reshape(-1), source.expand(places.shape).reshape(-1))
    return y


def _is_real_sum(x: Tensor, source: Tensor) -> bool:
    """If not, PyTorch is exact or refuses the call."""
    if x.is_complex():
        raise Unknown(f"in {x.dtype}")
    return x.is_floating_point() and source.dtype == x.dtype


@replaces("index_add")
def index_add(
    note: Note, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1
) -> Tensor | None:
    if not _is_real_sum(x, source):
        return None
    if alpha != 1:
        raise Unknown("with an alpha")
    y = x.clone()
    target, terms = (torch.atleast_1d(t).movedim(dim, 0) for t in (y, source))
    if terms.shape != (index.numel(), *target.shape[1:]) or not is_integral(index.dtype):
        return None
    _add_in_order(note, target, index.reshape(-1), terms)
    return y


@replaces("scatter_add")
def scatter_add(note: Note, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor | None:
    if not _is_real_sum(x, source) or index.numel() == 0:
        return None
    used = source[tuple(slice(n) for n in index.shape)] if source.ndim else source
    return _added_at(note, x, _places(x).gather(dim, index), used)


@replaces("index_put", "_index_put_impl")
def index_put(
    note: Note,
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Tensor | None:
    if not accumulate or not _is_real_sum(x, values):
        return None
    return _added_at(note, x, torch.ops.aten.index(_places(x), indices), values.to(x.device))


@replaces("histc")
def histc(note: Note, x: Tensor, bins: int = 100, min: Any = 0, max: Any = 0) -> Tensor | None:
    """Mixtures of experts count their tokens with it."""
    if is_integral(x.dtype):
        return None
    if min >= max:
        raise Unknown("without a range")
    dtype, x = require_float(x.dtype), x.float()
    low, high = x.new_tensor(min), x.new_tensor(max)
    inside = x[(x >= low) & (x <= high)]
    places = ((inside - low) * bins / (high - low)).long().clamp_(max=bins - 1)
    return places.bincount(minlength=bins).to(dtype)
