"""Convolutions: a chain over the taps if depthwise, and otherwise a product with their windows."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lastbit._report import Mode
from lastbit._torch import hooks
from lastbit._torch.as_gpu import long_sums
from lastbit._torch.as_gpu.operands import fma, is_integral, pieces, require_float
from lastbit._torch.as_gpu.table import Note, Unknown, replaces

_WINDOW_ELEMENTS_AT_ONCE = 1 << 21
_FEWEST_PLACES = 16


def _windows(x: Tensor, kernel: Sequence[int], *spacing: Sequence[int]) -> Tensor:
    """A view `[batch, channel, *places, *taps]` of the padded input."""
    stride, padding, dilation = (list(v) * (len(kernel) // len(v)) for v in spacing)
    if any(padding):
        x = F.pad(x, [side for pad in reversed(padding) for side in (pad, pad)])
    for axis, taps in enumerate(kernel):
        x = x.unfold(2 + axis, (taps - 1) * dilation[axis] + 1, stride[axis])
        x = x[..., :: dilation[axis]]
    return x


def _goes_to_cudnn(weight: Tensor) -> bool:
    """Of a depthwise filter. PyTorch then adds the bias afterwards."""
    return weight.dtype == torch.float16 and len(weight) >= 32


def _depthwise(windows: Tensor, weight: Tensor, bias: Tensor | None, y: Tensor) -> None:
    kernel = weight.shape[2:]
    channels = (len(weight), *[1] * len(kernel))
    starts_at_bias = bias is not None and not _goes_to_cudnn(weight)
    sums: Any = bias.view(channels) if bias is not None and starts_at_bias else 0.0
    for tap in itertools.product(*map(range, kernel)):
        index: Any = (..., *tap)
        sums = fma(torch.float32, windows[index], weight[index].reshape(channels), sums)
    y.copy_(sums)
    if bias is not None and not starts_at_bias:
        y += bias.view(channels)


def _grouped(
    mode: Mode, windows: Tensor, weight: Tensor, bias: Tensor | None, groups: int, y: Tensor
) -> None:
    """One group and a few places at a time, since each element lies in many windows."""
    rank, terms = y.ndim - 2, weight[0].numel()
    by_place = windows.unflatten(1, (groups, -1)).movedim(2, 2 + rank)
    outputs = y.unflatten(1, (groups, -1)).movedim(2, -1)
    filters = weight.reshape(groups, -1, terms).mT
    most = max(_WINDOW_ELEMENTS_AT_ONCE // max(terms, filters.shape[-1]), _FEWEST_PLACES)
    for piece in pieces(outputs.shape[:-1], most):
        target, chosen = outputs[piece], piece[1:2]
        rows = by_place[piece].reshape(*target.shape[:2], math.prod(target.shape[2:-1]), terms)
        sums = long_sums.product(mode, rows, filters[chosen], dtype=torch.float32)
        if bias is not None:
            sums += bias.view(groups, 1, -1)[chosen]
        target.copy_(sums.view(target.shape))


def _note_depthwise(note: Note, weight: Tensor, spacing: Sequence[int]) -> None:
    if weight.ndim > 3 or not 2 <= weight.shape[2] <= 4:
        note("a depthwise filter with several axes, or without 2 to 4 taps")
    elif any(step != 1 for step in spacing):
        note("a depthwise filter with a stride or a dilation")
    elif _goes_to_cudnn(weight):
        note("float16 with 32 channels or more, for which cuDNN has several kernels")


@replaces("convolution", rehearsal=None)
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
    memory_format = hooks.convolution_format(
        x, weight, bias, stride, padding, dilation, transposed, output_padding, groups
    )
    if x.numel() == 0:
        return None
    windows = _windows(x, weight.shape[2:], stride, padding, dilation)
    shape = (len(x), len(weight), *windows.shape[2 : x.ndim])
    lifted = shape if x.ndim > 3 else (*shape[:2], 1, shape[2])  # A format needs four axes.
    y = torch.empty(lifted, dtype=x.dtype, device=x.device, memory_format=memory_format).view(shape)
    if groups == x.shape[1] == len(weight) > 1:
        _note_depthwise(note, weight, [*stride, *dilation])
        _depthwise(windows, weight, bias, y)
    else:
        note("a convolution that is not depthwise")
        _grouped(note.mode, windows, weight, None if bias is None else bias.contiguous(), groups, y)
    return y
