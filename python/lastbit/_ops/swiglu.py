from lastbit._form import Form
from lastbit._types import Array, GateFunction, Math

_SWIGLU = Form("swiglu", "x")
_JOINED = Form("swiglu", "x", with_added=True)
_SPLIT = Form("swiglu", "gate value", with_added=True)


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
    options = (math, limit, gate_function, single_rounding)
    if value is None:
        return _JOINED.run((x,), (out,), options)[0]
    return _SPLIT.run((x, value), (out,), options)[0]


def swiglu_(x: Array, *, math: Math | None = None) -> Array:
    """`swiglu` in place. Returns the view of the gate half, which it overwrote."""
    gate = x[..., : x.shape[-1] // 2] if getattr(x, "ndim", 0) > 0 else None
    return _SWIGLU.run((x,), (gate,), (math,))[0]


def swiglu_rn(x: Array) -> Array:
    """`swiglu` with the bits of PyTorch's `F.silu(gate) * value` on a GPU."""
    return _SWIGLU.run((x,), (None,), ("cuda_precise",))[0]
