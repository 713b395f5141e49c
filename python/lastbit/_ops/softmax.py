from typing import Any

from lastbit._arrays import is_array, output
from lastbit._ops import _forms
from lastbit._types import Array

_SOFTMAX = _forms.Softmax()


def _softmax(x: Any, dtype: Any, out: Any, log: bool) -> Any:
    if is_array(x):
        out = output("softmax", x, x.shape, dtype, out)
    return _SOFTMAX.call(x, y=out, log=log)[0]


def softmax(x: Array, *, dtype: Any = None, out: Array | None = None) -> Array:
    """`x.softmax(-1)`. The result has `dtype`, or that of `out` or of `x`."""
    return _softmax(x, dtype, out, log=False)


def log_softmax(x: Array, *, dtype: Any = None, out: Array | None = None) -> Array:
    """`x.log_softmax(-1)`, with the dtypes of `softmax`."""
    return _softmax(x, dtype, out, log=True)
