"""Average pooling. A window's elements are added in float32, row by row."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lastbit._functions import matmul
from lastbit._torch.as_gpu.operands import (
    along,
    is_integral,
    require_float,
    takes_channels_last_order,
)
from lastbit._torch.as_gpu.rehearsal import in_float32, rehearse
from lastbit._torch.as_gpu.table import Note, replaces

_TERMS_AT_ONCE = 1 << 22


class _Windows(NamedTuple):
    """Along one axis: where each begins, and how many elements it has."""

    starts: Tensor
    lengths: Tensor


def _rows(x: Tensor, places: Sequence[Tensor]) -> Iterator[Tensor]:
    """Each window's first row, then its second, and so on. `places` are of the outer axes."""
    if not places:
        yield x
        return
    for tap in places[0].T:
        yield from _rows(x.index_select(-1 - len(places), tap), places[1:])


def _sums(x: Tensor, axes: Sequence[_Windows]) -> Tensor:
    require_float(x.dtype)
    shape = (*x.shape[: -len(axes)], *[len(windows.starts) for windows in axes])
    places = []
    for (starts, lengths), length in zip(axes, x.shape[-len(axes) :], strict=True):
        taps = torch.arange(int(lengths.max()), device=x.device)
        # A short window goes on with a zero, which is appended to each axis.
        places.append(torch.where(taps < lengths[:, None], starts[:, None] + taps, length))
    sums = x.new_zeros(math.prod(shape), 1, dtype=torch.float32)
    for rows in _rows(F.pad(x, (0, 1) * len(axes)), places[:-1]):
        for part in places[-1].split(max(_TERMS_AT_ONCE // len(sums), 1), 1):
            terms = rows.index_select(-1, part.flatten()).reshape(len(sums), -1)
            sums = matmul(terms, x.new_ones(part.shape[1], 1), accumulator=sums, order="portable")
    return sums.view(shape)


def _by_axis(counts: Sequence[Tensor]) -> list[Tensor]:
    return [along(count, axis - len(counts)) for axis, count in enumerate(counts)]


def _average(
    operator: Any,
    rank: int,
    note: Note,
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor | None:
    if is_integral(x.dtype) or x.numel() == 0:
        return None
    arguments = x, kernel, stride, padding, ceil_mode, count_include_pad, divisor_override
    [(shape, _, _)] = rehearse(in_float32, operator, arguments, {})
    spacing = [[*sizes] * (rank // len(sizes)) for sizes in (kernel, stride or kernel, padding)]
    axes, counts = [], []
    for length, places, taps, step, pad in zip(
        x.shape[-rank:], shape[-rank:], *spacing, strict=True
    ):
        first = torch.arange(places, device=x.device) * step - pad
        end, start = (first + taps).clamp(max=length + pad), first.clamp(min=0)
        axes.append(_Windows(start, end.clamp(max=length) - start))
        counts.append(end - first if count_include_pad else axes[-1].lengths)
    count: Any = divisor_override or math.prod(_by_axis(counts))
    return _sums(x, axes).div_(torch.as_tensor(count, device=x.device).float()).to(x.dtype)


def _adaptive_average(note: Note, x: Tensor, sizes: Sequence[int]) -> Tensor | None:
    if x.numel() == 0 or 0 in sizes:
        return None
    axes = []
    for length, size in zip(x.shape[-len(sizes) :], sizes, strict=True):
        bounds = torch.arange(size + 1, device=x.device) * length
        starts = bounds[:-1] // size
        axes.append(_Windows(starts, (bounds[1:] + size - 1) // size - starts))
    sums, counts = _sums(x, axes), _by_axis([windows.lengths for windows in axes])
    if len(sizes) == 3:
        return sums.div_(functools.reduce(torch.mul, counts).float()).to(x.dtype)
    if takes_channels_last_order(note, x):
        return sums.mul_((counts[0] * counts[1]).to(x.dtype).reciprocal()).to(x.dtype)
    return sums.div_(counts[0].float()).div_(counts[1].float()).to(x.dtype)


for _rank in (2, 3):
    _operator = getattr(torch.ops.aten, f"avg_pool{_rank}d").default
    replaces(f"avg_pool{_rank}d", rehearsal=in_float32)(
        functools.partial(_average, _operator, _rank)
    )
    replaces(f"_adaptive_avg_pool{_rank}d")(_adaptive_average)
