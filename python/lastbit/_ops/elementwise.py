from lastbit._ops import _forms
from lastbit._types import Array

_ELEMENTWISE = _forms.Elementwise()


def elementwise(
    x: Array, function: str, divisor: Array | None = None, *, out: Array | None = None
) -> Array:
    """One of the GPU's float32 functions, such as "exp_fast", of every element.

    Only "div_full" takes `divisor`. `out` may have any float dtype, so "identity" converts.
    """
    return _ELEMENTWISE.call(x, divisor=divisor, y=out, function=function)[0]
