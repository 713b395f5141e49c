from lastbit._ops import _forms
from lastbit._types import Array, GateFunction, Math

_SWIGLU = _forms.Swiglu()


def swiglu(
    x: Array,
    value: Array | None = None,
    *,
    limit: float | None = None,
    gate_function: GateFunction | None = None,
    single_rounding: bool | None = None,
    math: Math | None = None,
    out: Array | None = None,
) -> Array:
    """`silu(gate) * value`, of `x[..., 2D] = [gate | value]`; or with `value`, `x` is the gate."""
    if value is None and limit is None and gate_function is None and single_rounding is None:
        return _SWIGLU.call(x=x, y=out, math=math)[0]  # Each name costs 1% of a small call.
    return _SWIGLU.call(
        x=x if value is None else None,
        gate=None if value is None else x,
        value=value,
        y=out,
        math=math,
        limit=limit,
        gate_function=gate_function,
        single_rounding=single_rounding,
    )[0]


def swiglu_(x: Array, *, math: Math | None = None) -> Array:
    """`swiglu` in place. Returns the view of the gate half, which it overwrote."""
    gate = x[..., : x.shape[-1] // 2] if getattr(x, "ndim", 0) > 0 else None
    return _SWIGLU.call(x=x, y=gate, math=math)[0]


def swiglu_rn(x: Array) -> Array:
    """`swiglu` with the bits of PyTorch's `F.silu(gate) * value` on a GPU."""
    return _SWIGLU.call(x=x, math="cuda_precise")[0]
