from lastbit._ops import _forms
from lastbit._types import Array

_RMS_NORM = _forms.RmsNorm()
_LAYER_NORM = _forms.LayerNorm()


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
