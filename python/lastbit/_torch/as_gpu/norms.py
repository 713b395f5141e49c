"""Softmax and the norms."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import lastbit
from lastbit._torch.as_gpu.operands import axis_of, by_rows, require_float
from lastbit._torch.as_gpu.table import Note, replaces


def _along(note: Note, kernel: Callable[..., Tensor], x: Tensor, dim: int, widen: bool) -> Tensor:
    require_float(x.dtype)
    dtype = torch.float32 if widen else None
    axis = axis_of(x, dim)
    if axis < x.ndim - 1:
        note("an axis other than the last")
        y = by_rows(lambda rows: kernel(rows, dtype=dtype), x.movedim(axis, -1))
        return y.movedim(-1, axis).contiguous()
    if x.ndim and x.shape[-1] > 2048:
        note("rows longer than 2048")
    return by_rows(lambda rows: kernel(rows, dtype=dtype), x)


@replaces("_softmax")
def softmax(note: Note, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return _along(note, lastbit.softmax, x, dim, half_to_float)


@replaces("_log_softmax")
def log_softmax(note: Note, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return _along(note, lastbit.log_softmax, x, dim, half_to_float)


def _as_rows(
    note: Note, name: str, x: Tensor, shape: Sequence[int], **parameters: Tensor | None
) -> list[Any]:
    """`x` with two axes, and the parameters with one."""
    require_float(x.dtype)
    if not shape or tuple(x.shape[-len(shape) :]) != tuple(shape):
        expected = f"expected the last axes of {[*x.shape]}"
        raise RuntimeError(f"{name}: normalized_shape: {expected}, got {[*shape]}")
    width = math.prod(shape)
    if width % 4:
        note("rows that are not whole groups of 4")
    flat: list[Any] = [x.reshape(math.prod(x.shape[: -len(shape)]), width)]
    for argument, tensor in parameters.items():
        if tensor is not None and tuple(tensor.shape) != tuple(shape):
            raise RuntimeError(
                f"{name}: {argument}: expected shape {[*shape]}, got {[*tensor.shape]}"
            )
        if tensor is not None and require_float(tensor.dtype) != x.dtype:
            note("parameters in another dtype")
        flat.append(None if tensor is None else tensor.reshape(width))
    return flat


@replaces("native_layer_norm")
def layer_norm(
    note: Note,
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    rows, weight, bias = _as_rows(note, "layer_norm", x, shape, weight=weight, bias=bias)
    if weight is None and bias is not None:
        note("a bias without a weight")
        weight = torch.ones_like(bias)
    y, mean, rstd = lastbit.layer_norm_with_statistics(rows, weight, bias, eps)
    # Each device's backward kernel expects the statistics in a dtype of its own.
    dtype = (x if weight is None else weight).dtype if x.is_cpu else torch.float32
    kept = (*x.shape[: -len(shape)], *[1] * len(shape))
    return y.view(x.shape), mean.to(dtype).view(kept), rstd.to(dtype).view(kept)


@replaces("rms_norm")
def rms_norm(
    note: Note,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    rows, weight = _as_rows(note, "rms_norm", input, normalized_shape, weight=weight)
    return lastbit.rms_norm(rows, weight, eps).view(input.shape)
