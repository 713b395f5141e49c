from lastbit._form import Form
from lastbit._types import Array

_RESIDUAL = Form("residual")


def residual(branch: Array, scale: Array, residual: Array, *, out: Array | None = None) -> Array:
    """`branch * scale + residual`, with `scale[D]` along the last axis, in `residual`'s dtype."""
    return _RESIDUAL.run((branch, scale, residual), (out,))[0]


def residual_(branch: Array, scale: Array, residual: Array) -> Array:
    """`residual` in place on `branch`, which it returns."""
    return _RESIDUAL.run((branch, scale, residual), (branch,))[0]
