"""Writes and additions at indices. Where an index repeats, its terms are taken in order.

A GPU takes them in any order, and so do some of PyTorch's CPU kernels. Its `scatter_` and
`index_add_` on one axis are plain loops, so such calls are brought to those, on the CPU.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lastbit._torch.as_gpu.operands import axis_of, is_integral, pieces
from lastbit._torch.as_gpu.table import Note, Unknown, replaces

_REPEATED = "repeated indices, which the GPU takes in any order"
_aten = torch.ops.aten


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
    return bool(met.scatter_(-1, lines.long().clamp(0, length - 1), True).sum() < lines.numel())


def _places(x: Tensor, select: Callable[[Tensor], Tensor]) -> Tensor:
    """Where in a contiguous `x` the elements lie that `select` takes from it."""
    kind = torch.int32 if x.numel() < 2**31 else torch.int64
    return select(torch.arange(x.numel(), dtype=kind).view(x.shape))


def _in_order(x: Tensor, places: Tensor, source: Tensor, adds_in: torch.dtype | None) -> Tensor:
    """`x` with `source` written at `places`, or added there in the dtype `adds_in`."""
    kind = adds_in or x.dtype
    y = x.to("cpu", kind, copy=True, memory_format=torch.contiguous_format)
    source = source.cpu().expand(places.shape)
    for piece in pieces(places.shape, 1 << 20):
        at, terms = places[piece].flatten(), source[piece].flatten().to(kind)
        if adds_in is None:
            y.view(-1).scatter_(0, at.long(), terms)
        else:
            y.view(-1).index_add_(0, at, terms)
    if kind.itemsize > x.itemsize:
        y = y.float()  # PyTorch's versions differ on the way from float64 to 16 bits.
    return torch.empty_like(x).copy_(y)


def _is_real_sum(x: Tensor, source: Tensor) -> bool:
    """If not, PyTorch is exact or refuses the call."""
    if x.is_complex():
        raise Unknown(f"in {x.dtype}")
    return x.is_floating_point() and source.dtype == x.dtype


def _note_atomics(note: Note, x: Tensor, source: Tensor) -> None:
    """The GPU's atomic additions flush float32's subnormals, and add +0 to some other elements."""
    if ((x == 0) & x.signbit()).any():
        note("a -0, to which the GPU may add +0")
    elif x.dtype == torch.float32:
        if any(((t != 0) & (t.abs() < 2**-102)).any() for t in (x, source)):
            note("values so small that the GPU may flush their sum")


def _along(x: Tensor, dim: int, index: Tensor, source: Tensor, adds: bool) -> Tensor:
    places = _places(x, lambda all_places: all_places.index_select(dim, index.cpu()))
    if places.shape != source.shape:
        raise RuntimeError(f"source: expected shape {[*places.shape]}, got {[*source.shape]}")
    return _in_order(x, places, source, x.dtype if adds else None)


def _length(x: Tensor, dim: int) -> int:
    return x.shape[axis_of(x, dim)] if x.ndim else 1


@replaces("index_add")
def index_add(
    note: Note, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1
) -> Tensor | None:
    if not _is_real_sum(x, source):
        return None
    if alpha != 1:
        raise Unknown("with an alpha")
    if not _repeats(index, _length(x, dim)):
        _note_atomics(note, x, source)
        return None
    note(_REPEATED)
    return _along(x, dim, index, source, adds=True)


@replaces("index_copy")
def index_copy(note: Note, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor | None:
    if not _repeats(index, _length(x, dim)):
        return None
    note(_REPEATED)
    return _along(x, dim, index, source, adds=False)


def _scattered(x: Tensor, dim: int, index: Tensor, source: Tensor, adds: bool) -> Tensor | None:
    if x.is_cpu and not (adds and x.itemsize == 2):
        return None  # Each line is a plain loop there, but 16 bits are added in float32.
    used = source[tuple(slice(n) for n in index.shape)]
    places = _places(x, lambda all_places: all_places.gather(dim, index.cpu()))
    return _in_order(x, places, used, x.dtype if adds else None)


@replaces("scatter.src")
def scatter(note: Note, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor | None:
    if not _repeats(index, _length(x, dim), dim):
        return None
    note(_REPEATED)
    return _scattered(x, dim, index, source, adds=False)


@replaces("scatter.value")
def scatter_number(note: Note, *args: Any) -> None:
    """Every write is the same, so their order is no matter."""


@replaces("scatter_add")
def scatter_add(note: Note, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor | None:
    if not _is_real_sum(x, source):
        return None
    if not _repeats(index, _length(x, dim), dim):
        _note_atomics(note, x, source)
        return None
    note(_REPEATED)
    return _scattered(x, dim, index, source, adds=True)


def _combined(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[Tensor, int] | None:
    """One number for each indexed place, and how many there can be. None if they are distinct."""
    given = [index for index in indices if index is not None]
    if all(i.numel() == 1 for i in given) or (len(given) == 1 and given[0].dtype == torch.bool):
        return None
    flat, length, axis = given[0].new_zeros((), dtype=torch.int64), 1, 0
    for index in indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        for part in [None] if index is None else index.nonzero().T if is_mask else [index]:
            if part is not None:
                flat = flat * x.shape[axis] + part.to(flat.device) % max(x.shape[axis], 1)
                length *= x.shape[axis]
            axis += 1
    return flat.flatten(), length


def _accumulator(x: Tensor, flat: Tensor, width: int) -> torch.dtype:
    """Up to 32 elements an index, the GPU sums the terms apart, and so loses less than a chain."""
    longest = 16 if x.itemsize == 2 else 1024
    if width > 32 or len(flat) <= longest or flat.unique(return_counts=True)[1].max() <= longest:
        return x.dtype
    return torch.float64


@replaces("index_put", "_index_put_impl", "_unsafe_index_put")
def index_put(
    note: Note,
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Tensor | None:
    if not _is_real_sum(x, values) if accumulate else values.numel() == 1:
        return None
    combined = _combined(x, indices)
    if combined is None or not _repeats(*combined):
        if accumulate:
            _note_atomics(note, x, values)
        return None
    note(_REPEATED)
    on_cpu = [None if index is None else index.cpu() for index in indices]
    places = _places(x, lambda all_places: _aten.index(all_places, on_cpu))
    extra = max(values.ndim - places.ndim, 0)
    values = (
        values.reshape(values.shape[extra:]) if math.prod(values.shape[:extra]) == 1 else values
    )
    width = places.numel() // len(combined[0])
    return _in_order(x, places, values, _accumulator(x, combined[0], width) if accumulate else None)


@replaces("put")
def put(
    note: Note, x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False
) -> Tensor | None:
    if accumulate and not is_integral(x.dtype):
        raise Unknown("with accumulate")
    y = index_put(note, x.flatten(), [index.flatten()], source.flatten(), accumulate)
    return None if y is None else y.view(x.shape)
