from typing import Any

from lastbit._arrays import is_array, output
from lastbit._form import Form
from lastbit._types import Array

_SOFTMAX = Form("softmax")


def _softmax(x: Any, log: bool, dtype: Any, out: Any) -> Any:
    if is_array(x):
        out = output("softmax", x, x.shape, dtype, out)
    return _SOFTMAX.run((x,), (out,), (log,))[0]


def softmax(x: Array, *, dtype: Any = None, out: Array | None = None) -> Array:
    """`x.softmax(-1)`. The result has `dtype`, or that of `out` or of `x`."""
    return _softmax(x, False, dtype, out)


def log_softmax(x: Array, *, dtype: Any = None, out: Array | None = None) -> Array:
    """`x.log_softmax(-1)`, with the dtypes of `softmax`."""
    return _softmax(x, True, dtype, out)
