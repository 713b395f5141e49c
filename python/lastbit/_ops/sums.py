from typing import Any

from lastbit._arrays import is_array, output
from lastbit._ops import _forms
from lastbit._types import Array

_ROW_SUM = _forms.RowSum()
_CUMSUM = _forms.Cumsum()


def _reduce(x: Any, dtype: Any, out: Any, mean: bool) -> Any:
    if is_array(x):
        out = output("row_sum", x, x.shape[:-1], dtype, out)
    return _ROW_SUM.call(x, y=out, mean=mean)[0]


def row_sum(x: Array, *, dtype: Any = None, out: Array | None = None) -> Array:
    """`x.sum(-1)`. The result has `dtype`, or that of `out` or of `x`."""
    return _reduce(x, dtype, out, mean=False)


def row_mean(x: Array, *, dtype: Any = None, out: Array | None = None) -> Array:
    """`x.mean(-1)`, with the dtypes of `row_sum`."""
    return _reduce(x, dtype, out, mean=True)


def cumsum(x: Array, *, sequential: bool = False, out: Array | None = None) -> Array:
    """`x.cumsum(-1)`. With `sequential`, in the order that PyTorch has on its other axes."""
    return _CUMSUM.call(x, y=out, sequential=sequential)[0]
