"""Writes and additions at indices. Where an index repeats, its terms are taken in order.

A GPU takes them in any order, and so do some of PyTorch's CPU kernels. So PyTorch makes the call,
in whichever form, and the elements that it touched are then overwritten with their right values.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lastbit._torch.as_gpu.casts import with_number
from lastbit._torch.as_gpu.operands import axis_of, is_integral, pieces
from lastbit._torch.as_gpu.table import Note, Unknown, watches
from lastbit._torch.hooks import OpOverload

_REPEATED = "repeated indices, which the GPU takes in any order"


class _Update(NamedTuple):
    select: Callable[[Tensor], Tensor]  # Takes the touched elements from a tensor shaped like x.
    first_index: Tensor
    source: Tensor
    repeats: bool
    adds_in: torch.dtype | None = None  # None if the source is written, and not added.
    is_in_order: bool = False  # Whether PyTorch's own kernel is a plain loop.


def _repeats(index: Tensor, length: int, dim: int = 0) -> bool:
    """Whether a line along `dim` holds one of its `length` possible values twice."""
    if index.ndim == 0 or index.shape[dim] < 2 or index.numel() == 0:
        return False
    if index.shape[dim] > length:
        return True
    lines = index.movedim(dim, -1)
    lines = lines[tuple(slice(1 if step == 0 else None) for step in lines.stride()[:-1])]
    if length > 16 * lines.shape[-1]:
        ordered = lines.sort().values
        return bool((ordered[..., 1:] == ordered[..., :-1]).any())
    met = lines.new_zeros(*lines.shape[:-1], length, dtype=torch.bool)
    return bool(met.scatter_(-1, lines.long(), True).count_nonzero() < lines.numel())


def _places(x: Tensor, update: _Update) -> Tensor:
    """The touched elements' numbers in row-major order, found without numbering all of `x`."""
    if x.ndim == 1 and update.first_index.dtype in (torch.int32, torch.int64):
        index = update.first_index.to(x.device)
        return index % len(x) if index.numel() and index.min() < 0 else index
    kind = torch.int32 if x.numel() < 2**31 else torch.int64
    shares = []
    for axis, length in enumerate(x.shape or [1]):
        steps = torch.arange(length, dtype=kind, device=x.device) * math.prod(x.shape[axis + 1 :])
        steps = steps.view(-1, *[1] * (x.ndim - axis - 1)) if x.ndim else steps[0]
        shares.append(update.select(steps.expand(x.shape)))
    return functools.reduce(Tensor.add_, shares)


def _at(x: Tensor, places: Tensor) -> list[Tensor]:
    """Indices of the elements with these numbers, for `x` with at least one axis."""
    return [places] if x.ndim < 2 else [*torch.unravel_index(places, x.shape)]


def _in_order(x: Tensor, update: _Update) -> tuple[list[Tensor], Tensor]:
    """Indices into `x`, and their final values. On one axis, CPU kernels are plain loops."""
    places = _places(x, update).cpu()
    extra = max(update.source.ndim - places.ndim, 0)
    source = update.source.cpu().reshape(update.source.shape[extra:]).expand(places.shape)
    if x.numel() > 4 * places.numel():
        touched, places = places.long().unique(return_inverse=True)
    else:
        touched = torch.arange(x.numel(), device="cpu")
    indices = _at(x, touched.to(x.device))
    values = torch.atleast_1d(x)[tuple(indices)].to("cpu", update.adds_in or x.dtype)
    for piece in pieces(places.shape, 1 << 20):
        at, terms = places[piece].flatten(), source[piece].flatten().to(values.dtype)
        if update.adds_in is None:
            kind = (
                torch.uint8 if x.itemsize == 1 else x.dtype
            )  # There is no kernel for 8-bit floats.
            values.view(kind).scatter_(0, at.long(), terms.view(kind))
        else:
            values.index_add_(0, at, terms)
    if values.itemsize > x.itemsize:
        values = values.float()  # PyTorch's versions differ on the way from float64 to 16 bits.
    return indices, values.to(x)


def _note_atomics(note: Note, x: Tensor, update: _Update) -> None:
    """The GPU's atomic additions flush float32's subnormals, and add +0 to a 16-bit neighbour."""
    near = x
    if x.itemsize > 2:
        near = update.select(x)
    elif x.numel() > 16 * update.source.numel() and x.is_contiguous():
        places = _places(x, update).long()
        near = x.view(-1)[torch.stack([places - 1, places, (places + 1) % x.numel()])]
    if ((near == 0) & near.signbit()).any():
        note("a -0, to which the GPU may add +0")
    elif x.dtype == torch.float32:
        if any(((t != 0) & (t.abs() < 2**-102)).any() for t in (near, update.source)):
            note("values so small that the GPU may flush their sum")


def _updating(families: str) -> Callable[[Callable[..., _Update | None]], Callable[..., Any]]:
    """Takes a function that describes a call, or returns None if its order cannot matter."""

    def register(describe: Callable[..., _Update | None]) -> Callable[..., Any]:
        @watches(families)
        def watcher(operator: OpOverload, note: Note, x: Tensor, *args: Any, **kwargs: Any) -> Any:
            try:
                update = describe(x, *args, **{k: v for k, v in kwargs.items() if k != "out"})
                if update is not None and update.repeats:
                    note(_REPEATED)
                elif update is not None and update.adds_in is not None:
                    _note_atomics(note, x, update)
                if update is None or not update.repeats or update.is_in_order:
                    return with_number(operator, note, x, *args, **kwargs)
                indices, values = _in_order(x, update)
            except (RuntimeError, IndexError):
                operator(x, *args, **kwargs)  # Its own error goes first.
                raise
            y = operator(x, *args, **kwargs)
            torch.atleast_1d(y).index_put_(indices, values)
            return y

        return describe

    return register


def _rounds(x: Tensor) -> bool:
    """Sums of integers are the same in any order."""
    if x.is_complex():
        raise Unknown(f"in {x.dtype}")
    return x.is_floating_point()


def _length(x: Tensor, dim: int) -> int:
    return x.shape[axis_of(x, dim)] if x.ndim else 1


def _along(x: Tensor, dim: int, index: Tensor, source: Tensor) -> _Update:
    index, before = index.flatten(), [slice(None)] * axis_of(x, dim)
    repeats = _repeats(index, _length(x, dim))
    return _Update(lambda y: torch.atleast_1d(y)[(*before, index)], index, source, repeats)


_updating("index_copy")(_along)


@_updating("index_add")
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1) -> _Update | None:
    if _rounds(x) and alpha != 1:
        raise Unknown("with an alpha")
    return _along(x, dim, index, source)._replace(adds_in=x.dtype) if _rounds(x) else None


@_updating("scatter")
def scatter(x: Tensor, dim: int, index: Tensor, source: Any, reduce: Any = None) -> _Update | None:
    if reduce is not None and not is_integral(x.dtype):
        raise Unknown("with reduce")
    if reduce is not None or not isinstance(source, Tensor) or index.numel() == 0:
        return None
    used = source[tuple(slice(n) for n in index.shape)] if source.ndim else source
    repeats = _repeats(index, _length(x, dim), dim)
    return _Update(lambda y: y.gather(dim, index), index, used, repeats, is_in_order=x.is_cpu)


@_updating("scatter_add")
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> _Update | None:
    update = scatter(x, dim, index, source) if _rounds(x) else None
    # The CPU's loop adds 16 bits in float32, where the GPU rounds each sum.
    return update and update._replace(adds_in=x.dtype, is_in_order=x.is_cpu and x.itemsize > 2)


def _combined(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[Tensor, int]:
    """One number for each indexed place, and how many numbers there can be."""
    flat, length, axis = None, 1, 0
    for index in indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        for part in [None] if index is None else index.nonzero().T if is_mask else [index]:
            if part is not None:
                part = part.to(x.device, torch.int64)
                part = part % x.shape[axis] if part.numel() and part.min() < 0 else part
                flat = part if flat is None else flat * x.shape[axis] + part
                length *= x.shape[axis]
            axis += 1
    return (x.new_empty(0) if flat is None else flat).flatten(), length


def _accumulator(x: Tensor, flat: Tensor, length: int) -> torch.dtype:
    """Up to 32 elements an index, the GPU sums the terms apart, and so loses less than a chain."""
    longest = 16 if x.itemsize == 2 else 1024
    if x.numel() > 32 * length or len(flat) <= longest:
        return x.dtype
    counts = flat.bincount() if length < 16 * len(flat) else flat.unique(return_counts=True)[1]
    return torch.float64 if counts.max() > longest else x.dtype


@_updating("index_put _index_put_impl _unsafe_index_put")
def index_put(
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> _Update | None:
    if not _rounds(x) if accumulate else values.numel() == 1:
        return None
    given = [index for index in indices if index is not None]
    update = _Update(lambda y: torch.ops.aten.index(y, indices), given[0], values, False)
    if all(index.dtype == torch.bool or index.numel() == 1 for index in given):
        return update._replace(adds_in=x.dtype) if accumulate else None
    flat, length = _combined(x, indices)
    adds_in = _accumulator(x, flat, length) if accumulate else None
    return update._replace(repeats=_repeats(flat, length), adds_in=adds_in)


@_updating("put")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> _Update | None:
    if accumulate and _rounds(x):
        raise Unknown("with accumulate")
    if accumulate or x.numel() == 0:
        return None
    flat = index.flatten()
    return _Update(
        lambda y: y.take(flat), flat, source.flatten(), _repeats(flat % x.numel(), x.numel())
    )
