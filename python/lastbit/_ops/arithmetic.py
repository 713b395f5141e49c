from typing import Any

from lastbit._arrays import broadcast, is_array, output
from lastbit._form import Form
from lastbit._ops import _forms
from lastbit._types import Array, BinaryFunction

_BINARY = _forms.Binary()
_FMA = _forms.Fma()
_POWER = _forms.Power()


def _run(
    form: Form, operands: tuple[Any, ...], preferred: tuple[Any, ...], out: Any, *options: Any
) -> Any:
    """A new result has the dtype of the first array among `preferred`."""
    shape = getattr(operands[0], "shape", ())
    if len(shape) > 0 and all([getattr(other, "shape", None) == shape for other in operands]):
        return form.run(operands, (out,), options)[0]
    arrays = broadcast(form.operation, dict(zip(form.inputs, operands, strict=True)))
    if out is None and not is_array(preferred[0]):
        model = [value for value in preferred if is_array(value)][0]
        out = output(form.operation, model, arrays[0].shape, model.dtype, None)
    return form.run(arrays, (out,), options)[0]


def fma(a: Array | float, b: Array | float, c: Array | float, *, out: Array | None = None) -> Array:
    """`a * b + c`, rounded once to float32. Arrays broadcast, and numbers count as float32.

    The result has the dtype of `out`, or of the first array among `c`, `a` and `b`.
    """
    return _run(_FMA, (a, b, c), (c, a, b), out)


def power(base: Array | float, exponent: Array | float, *, out: Array | None = None) -> Array:
    """CUDA's `powf`, with operands as for `fma`, in the dtype of `out` or of the first array."""
    return _run(_POWER, (base, exponent), (base, exponent), out)


def binary(
    a: Array | float, b: Array | float, binary_function: BinaryFunction, *, out: Array | None = None
) -> Array:
    """One IEEE operation in float32, such as "add", with operands and a result as for `power`."""
    return _run(_BINARY, (a, b), (a, b), out, binary_function)
