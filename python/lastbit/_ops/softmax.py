import math
from typing import Any

from lastbit._arrays import axis_of, is_array, is_contiguous, offset_of, output
from lastbit._ops import _forms
from lastbit._types import Array, SoftmaxOrder

_SOFTMAX = _forms.Softmax()


def _softmax(x: Any, axis: int, dtype: Any, out: Any, order: Any, log: bool) -> Any:
    if not is_array(x):
        return _SOFTMAX.call(x, y=out, log=log, order=order)[0]
    out = output("softmax", x, x.shape, dtype, out)
    if axis == -1 and order is None:
        return _SOFTMAX.call(x, y=out, log=log)[0]
    axis = axis_of("softmax", "axis", x, axis)
    out = output("softmax", x, x.shape, x.dtype, None) if out is None else out
    if is_array(out) and tuple(out.shape) != tuple(x.shape):  # The library sees swapped axes.
        raise ValueError(f"softmax: y: expected shape {[*x.shape]}, got {[*out.shape]}")
    _SOFTMAX.call(
        x.swapaxes(axis, -1),
        y=out.swapaxes(axis, -1) if is_array(out) else out,
        log=log,
        order=order,
        inner=max(math.prod(x.shape[axis + 1 :]), 1),
        # PyTorch reads any other tensor from a copy.
        offset=offset_of(x) if order == "stock" and is_contiguous(x) else 0,
    )
    return out


def softmax(
    x: Array,
    *,
    dtype: Any = None,
    out: Array | None = None,
    axis: int = -1,
    order: SoftmaxOrder | None = None,
) -> Array:
    """`x.softmax(axis)`. The result has `dtype`, or that of `out` or of `x`.

    `order="stock"` gives the bits of PyTorch on an H100 for any shape.
    """
    return _softmax(x, axis, dtype, out, order, log=False)


def log_softmax(
    x: Array,
    *,
    dtype: Any = None,
    out: Array | None = None,
    axis: int = -1,
    order: SoftmaxOrder | None = None,
) -> Array:
    """`x.log_softmax(axis)`, with the dtypes and orders of `softmax`."""
    return _softmax(x, axis, dtype, out, order, log=True)
