from typing import Any

from lastbit._arrays import is_array, output
from lastbit._ops import _forms
from lastbit._types import Array

_CAST = _forms.Cast()


def cast(x: Array, dtype: Any = None, *, saturate: bool = False, out: Array | None = None) -> Array:
    """`x` in `dtype`, or in that of `out`. Either may be `float8_e4m3fn` or `float8_e5m2`.

    What is too large for those becomes NaN or infinity, as in `Tensor.to` of PyTorch 2.11, and with
    `saturate` their largest number, as in Triton.
    """
    if is_array(x):
        out = output("cast", x, x.shape, dtype, out)
    return _CAST.call(x, y=out, saturate=saturate)[0]
