"""The norms of image and speech models, whose parameters belong to channels."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from lastbit import _functions as kernels
from lastbit._torch.as_gpu.operands import (
    along,
    apply,
    fma,
    require_float,
    takes_channels_last_order,
)
from lastbit._torch.as_gpu.table import Note, Replacement, Unknown, replaces

_NO_CHANGE: tuple[Any, ...] = 0, 1, 1, 0  # As a mean, a reciprocal deviation, a weight and a bias.


def _on_copies(operator: Any, x: Tensor, *others: Any, **options: Any) -> Any:
    """Batch norm updates its running statistics."""
    return operator(x, *[t.clone() if isinstance(t, Tensor) else t for t in others], **options)


def _statistics_dtype(x: Tensor, *parameters: Tensor | None) -> torch.dtype:
    """The CPU's backward kernels expect them in the parameters' dtype."""
    return next((t.dtype for t in parameters if t is not None), x.dtype)


def _other_axes(x: Tensor, kept: int) -> list[int]:
    return [axis for axis in range(x.ndim) if axis != kept]


def _goes_to_cudnn(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> bool:
    has_both = weight is not None and bias is not None and weight.dtype == torch.float32
    return has_both and x.dtype != torch.bfloat16 and torch.backends.cudnn.enabled


def _normalized(
    note: Note, x: Tensor, statistics: tuple[Tensor, Tensor], *parameters: Tensor | None
) -> Tensor:
    mean, rstd, weight, bias = (
        absent if values is None else along(values.float(), 1 - x.ndim)
        for values, absent in zip((*statistics, *parameters), _NO_CHANGE, strict=True)
    )
    if _goes_to_cudnn(x, *parameters) and takes_channels_last_order(note, x):
        return fma(x.dtype, x, weight * rstd, fma(torch.float32, -mean * weight, rstd, bias))
    return fma(x.dtype, (x - mean).mul_(weight), rstd, bias)


def _batch_norm(
    operator: Any,
    note: Note,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Any,
    running_var: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...] | None:
    require_float(x.dtype)
    if x.numel() == 0:
        return None
    # PyTorch's kernel refuses a bad call before a statistic changes, and makes what backward reads.
    parameters = weight, bias, running_mean, running_var
    y, *saved = _on_copies(operator, x, *parameters, training, momentum, eps)
    if training:
        note("training, in an order of lastbit's own")
        variance, mean = kernels.reduce_with_mean(
            x, "var", _other_axes(x, 1), correction=0, dtype=torch.float32
        )
        count = x.numel() // x.shape[1]
        unbiased = variance * (count / (count - 1) if count > 1 else math.nan)
        for running, latest in ((running_mean, mean), (running_var, unbiased)):
            if running is not None:
                running.copy_(
                    fma(torch.float32, momentum, latest, running.float() * (1 - momentum))
                )
    else:
        mean, variance = running_mean, running_var.float()
    rstd = apply("rsqrt_approx", variance + eps)
    y.copy_(_normalized(note, x, (mean, rstd), weight, bias))
    for target, values in zip(saved, (mean, rstd), strict=False):
        if target.numel():
            target.copy_(values)
    return y, *saved


for _name in ("native_batch_norm", "cudnn_batch_norm", "_native_batch_norm_legit"):
    _operator = getattr(torch.ops.aten, _name).default
    replaces(_name, rehearsal=_on_copies)(functools.partial(_batch_norm, _operator))


_native_batch_norm: Replacement = functools.partial(
    _batch_norm, torch.ops.aten.native_batch_norm.default
)


@replaces("_native_batch_norm_legit_no_training")
def exported_batch_norm(note: Note, *args: Any) -> tuple[Tensor, ...] | None:
    *tensors, momentum, eps = args
    return _native_batch_norm(note, *tensors, False, momentum, eps)


@replaces("_native_batch_norm_legit.no_stats")
def exported_instance_norm(note: Note, *args: Any) -> tuple[Tensor, ...] | None:
    return _native_batch_norm(note, *args[:3], None, None, *args[3:])


@replaces("native_group_norm")
def group_norm(
    note: Note,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    places: int,
    groups: int,
    eps: float,
) -> tuple[Tensor, ...] | None:
    require_float(x.dtype)
    if not eps >= 0:
        raise Unknown("with a negative eps")
    if x.numel() == 0:
        return None
    dtype = _statistics_dtype(x, weight, bias)
    if dtype != x.dtype:
        note("parameters in another dtype")
    elif not x.is_contiguous():
        note("channels last, after which the GPU's result has other strides")
    rows = x.reshape(batch, channels, places).to(dtype)
    y, mean, rstd = kernels.group_norm_with_statistics(rows, groups, weight, bias, eps)
    return y.to(x.dtype).reshape(x.shape), mean, rstd


@replaces("_weight_norm_interface")
def weight_norm(note: Note, v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    require_float(v.dtype)
    note("an order of lastbit's own")
    norms = kernels.reduce(v, "norm2", _other_axes(v, dim), keepdim=True, dtype=torch.float32)
    scaled = g.float().reshape(norms.shape) * v
    return scaled.mul_(norms.reciprocal()).to(v.dtype), norms.view(g.shape)
