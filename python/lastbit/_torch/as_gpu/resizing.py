"""`interpolate`. Each axis is resized in turn, the last one first, as a sum of weighted taps."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lastbit._torch.as_gpu.operands import (
    along,
    fma,
    in_dtype,
    require_float,
    takes_channels_last_order,
)
from lastbit._torch.as_gpu.rehearsal import in_float32
from lastbit._torch.as_gpu.table import Note, replaces

Taps = list[tuple[Tensor, Tensor]]
"""Along one axis, for each term of the sum: the place that each result reads, and its weight."""

_fma = functools.partial(fma, torch.float32)


def _step(length: int, size: int, factor: float | None, align_corners: bool = False) -> float:
    """From one result to the next, in elements of the input."""
    if align_corners:
        return in_dtype((length - 1) / (size - 1), torch.float32) if size > 1 else 0
    return in_dtype(1 / factor if factor and factor > 0 else length / size, torch.float32)


def _nearest(shift: float, note: Note, x: Tensor, sizes: Sequence[int], *factors: Any) -> Tensor:
    """The GPU finds each source in float32. The CPU has shortcuts for doubling, which differ."""
    original = x
    for axis, (size, factor) in enumerate(itertools.zip_longest(sizes, factors), 2):
        length = x.shape[axis]
        if size != length or (len(sizes) != 2 and any(factors)):
            places = torch.arange(size, dtype=torch.float32, device=x.device) + shift
            places *= _step(length, size, factor)
            x = x.index_select(axis, places.long().clamp_(max=length - 1))
    return x.clone() if x is original else x


for _rank in "123":
    replaces(f"upsample_nearest{_rank}d")(functools.partial(_nearest, 0))
    replaces(f"_upsample_nearest_exact{_rank}d")(functools.partial(_nearest, 0.5))


def _sources(results: Tensor, step: float, align_corners: bool) -> Tensor:
    return results * step if align_corners else _fma(step, results + 0.5, -0.5)


def _linear(results: Tensor, step: float, align_corners: bool, x: Tensor, axis: int) -> Taps:
    sources = _sources(results, step, align_corners).clamp(min=0)
    before = sources.long()
    share = sources - before
    return [(before + 1, share), (before, 1 - share)]


def _near(distance: Tensor, a: float) -> Tensor:
    """The cubic filter with the slope `a` at 1, up to that distance."""
    return _fma(_fma(a + 2, distance, -(a + 3)) * distance, distance, 1)


def _cubic(results: Tensor, step: float, align_corners: bool, x: Tensor, axis: int) -> Taps:
    a = -0.75
    sources = _sources(results, step, align_corners)
    before = sources.floor()
    t = sources - before
    first, last = (
        _fma(_fma(_fma(a, far, -5 * a), far, 8 * a), far, -4 * a) for far in (t + 1, (1 - t) + 1)
    )
    weights = {0: _near(t, a), -1: first, 1: _near(1 - t, a), 2: last}
    return [(before.long() + shift, weight) for shift, weight in weights.items()]


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def _cubic_filter(distance: Tensor) -> Tensor:
    far = _fma(_fma(distance - 5, distance, 8), distance, -4) * -0.5
    return torch.where(distance < 1, _near(distance, -0.5), torch.where(distance < 2, far, 0))


def _smooth(
    shape: Callable[[Tensor], Tensor],
    reach: int,
    results: Tensor,
    step: float,
    align_corners: bool,
    x: Tensor,
    axis: int,
) -> Taps:
    """With `antialias`, the filter widens with the step. The GPU keeps its weights in x's dtype."""
    stretch, middles = max(step, 1), results + 0.5
    starts = (_fma(step, middles, -reach * stretch) + 0.5).long().clamp(min=0)
    counts = (_fma(step, middles, reach * stretch) + 0.5).long().clamp(max=x.shape[axis]) - starts
    first = _fma(-step, middles, starts.float())
    distances = [(first + tap + 0.5) * (1 / stretch) for tap in range(max(int(counts.max()), 1))]
    weights = [shape(d.abs()).masked_fill_(tap >= counts, 0) for tap, d in enumerate(distances)]
    total = functools.reduce(torch.add, weights)
    total = total.masked_fill(total == 0, 1).to(x.dtype)
    return [
        (starts + (counts - 1).clamp(max=tap), weight.to(x.dtype) / total)
        for tap, weight in enumerate(weights)
    ]


def _weighted(x: Tensor, axis: int, taps: Taps, sums: Any = -0.0) -> Tensor:
    """From -0, so that the first term is a plain product."""
    for places, weights in taps:
        terms = x.index_select(axis, places.clamp(0, x.shape[axis] - 1))
        sums = _fma(terms, along(weights, axis - x.ndim), sums)
    return sums


def _resized(
    taps_of: Callable[..., Taps],
    is_smooth: bool,
    note: Note,
    x: Tensor,
    sizes: Sequence[int],
    align_corners: bool,
    *factors: Any,
) -> Tensor | None:
    dtype = require_float(x.dtype)
    if x.numel() == 0:
        return None
    if tuple(sizes) == x.shape[2:] and not is_smooth:
        return x.clone()
    taps = {}
    for axis, (size, factor) in enumerate(itertools.zip_longest(sizes, factors), 2):
        results = torch.arange(size, dtype=torch.float32, device=x.device)
        step = _step(x.shape[axis], size, factor, align_corners)
        taps[axis] = taps_of(results, step, align_corners, x, axis)
    is_bilinear = taps_of is _linear and x.ndim == 4
    if (
        is_bilinear
        and dtype == torch.float32
        and x.shape[1] >= 16
        and takes_channels_last_order(note, x)
    ):
        # That kernel takes the upper row's two terms the other way round.
        lower = _weighted(_weighted(x, 3, taps[3]), 2, taps[2][:1])
        return _weighted(_weighted(x, 3, taps[3][::-1]), 2, taps[2][1:], lower).to(dtype)
    for axis in reversed(taps):
        x = _weighted(x, axis, taps[axis]).to(dtype if is_smooth else torch.float32)
    return x.to(dtype)


_FILTERS: dict[str, Callable[..., Taps]] = {
    "upsample_linear1d upsample_bilinear2d upsample_trilinear3d": _linear,
    "upsample_bicubic2d": _cubic,
    "_upsample_bilinear2d_aa": functools.partial(_smooth, _triangle, 1),
    "_upsample_bicubic2d_aa": functools.partial(_smooth, _cubic_filter, 2),
}
for _names, _taps_of in _FILTERS.items():
    replaces(*_names.split(), rehearsal=in_float32)(
        functools.partial(_resized, _taps_of, _names.endswith("_aa"))
    )
