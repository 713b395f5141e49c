import math
from typing import Any

from lastbit._arrays import is_array
from lastbit._ops import _forms
from lastbit._types import Array

_RMS_NORM = _forms.RmsNorm()
_LAYER_NORM = _forms.LayerNorm()
_GROUP_NORM = _forms.GroupNorm()


def rms_norm(
    x: Array, weight: Array | None = None, eps: float | None = None, *, out: Array | None = None
) -> Array:
    """`F.rms_norm` along the last axis. `eps` is 2^-23 unless given."""
    return _RMS_NORM.call(x, weight=weight, y=out, eps=eps)[0]


def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    out: Array | None = None,
) -> Array:
    """`F.layer_norm` along the last axis."""
    return _LAYER_NORM.call(x, weight=weight, bias=bias, y=out, eps=eps)[0]


def layer_norm_with_statistics(
    x: Array, weight: Array | None = None, bias: Array | None = None, eps: float = 1e-5
) -> tuple[Array, Array, Array]:
    """`layer_norm`, and each row's mean and reciprocal deviation in float32."""
    return _LAYER_NORM.call(x, weight=weight, bias=bias, mean=True, rstd=True, eps=eps)


def _by_group(name: str, parameter: Any, groups: int, channels: int) -> Any:
    if not is_array(parameter):
        return parameter
    if tuple(parameter.shape) != (channels,):
        got = [*parameter.shape]
        raise ValueError(f"group_norm: {name}: expected shape [{channels}], got {got}")
    return parameter.reshape(groups, channels // groups)


def _group_norm(x: Any, groups: int, weight: Any, bias: Any, eps: float, statistics: bool) -> Any:
    if not is_array(x):
        return _GROUP_NORM.call(x)  # For the library to refuse.
    if x.ndim < 2:
        raise ValueError(f"group_norm: x: expected shape [B, C, ...], got {[*x.shape]}")
    channels = x.shape[1]
    if not hasattr(groups, "__index__") or groups < 1 or channels % groups != 0:
        expected = f"expected a divisor of the {channels} channels"
        raise ValueError(f"group_norm: groups: {expected}, got {groups!r}")
    y, mean, rstd = _GROUP_NORM.call(
        x.reshape(x.shape[0], groups, channels // groups, math.prod(x.shape[2:])),
        weight=_by_group("weight", weight, groups, channels),
        bias=_by_group("bias", bias, groups, channels),
        mean=statistics,
        rstd=statistics,
        eps=eps,
    )
    return y.reshape(x.shape), mean, rstd


def group_norm(
    x: Array, groups: int, weight: Array | None = None, bias: Array | None = None, eps: float = 1e-5
) -> Array:
    """`F.group_norm` of `x[B, C, ...]`, with `weight[C]` and `bias[C]`."""
    return _group_norm(x, groups, weight, bias, eps, statistics=False)[0]


def group_norm_with_statistics(
    x: Array, groups: int, weight: Array | None = None, bias: Array | None = None, eps: float = 1e-5
) -> tuple[Array, Array, Array]:
    """`group_norm`, and each group's mean and reciprocal deviation in the dtype of `x`."""
    return _group_norm(x, groups, weight, bias, eps, statistics=True)
