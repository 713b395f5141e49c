from lastbit._form import Form
from lastbit._types import Array

_ELEMENTWISE = Form("elementwise")


def elementwise(
    x: Array, function: str, divisor: Array | None = None, *, out: Array | None = None
) -> Array:
    """One of the GPU's float32 functions, such as "exp_fast", of every element.

    Only "div_full" takes `divisor`. `out` may have any float dtype, so "identity" converts.
    """
    return _ELEMENTWISE.run((x, divisor), (out,), (function,))[0]
