from lastbit._ops import _forms
from lastbit._types import Array

_RESIDUAL = _forms.Residual()


def residual(branch: Array, scale: Array, residual: Array, *, out: Array | None = None) -> Array:
    """`branch * scale + residual`, with `scale[D]` along the last axis, in `residual`'s dtype."""
    return _RESIDUAL.call(branch, scale, residual, y=out)[0]


def residual_(branch: Array, scale: Array, residual: Array) -> Array:
    """`residual` in place on `branch`, which it returns."""
    return _RESIDUAL.call(branch, scale, residual, y=branch)[0]
