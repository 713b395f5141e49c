"""The operations that read and write each element once."""

from typing import Any

from lastbit._form import Form, parts
from lastbit._types import Array, Math

_ELEMENTWISE = Form("elementwise", "x divisor", "y", "function")
_SWIGLU = Form("swiglu", "x", "y", "math")
_SWIGLU_SPLIT = Form("swiglu", "gate value", "y", "math")
_RESIDUAL = Form("residual", "branch scale residual", "y")
_CAST_ROPE = Form("cast_rope", "x cos sin", "y")
_RMS_ROPE = Form("rms_rope", "q k cos sin", "", "eps")
_SILU_PAD_FRAMES = Form("silu_pad_frames", "x", "y", "batch frames padding front math")
_GATING = ("gdn_gating", "a b A_log dt_bias", "g beta_out", "beta threshold math")
_GDN_GATING = Form(*_GATING)
_FUSED_GDN_GATING = Form(*_GATING, {"g": ("BRH", "RH"), "beta_out": ("BRH", "RH")})


def elementwise(
    x: Array, function: str, divisor: Array | None = None, *, out: Array | None = None
) -> Array:
    """One of the GPU's float32 functions, such as "exp_fast", of every element.

    Only "div_full" takes `divisor`. `out` may have any float dtype, so "identity" converts.
    """
    return _ELEMENTWISE.run((x, divisor), (out,), (function,))[0]


def swiglu(
    x: Array, value: Array | None = None, *, math: Math | None = None, out: Array | None = None
) -> Array:
    """`silu(gate) * value`, of `x[..., 2D] = [gate | value]`; or with `value`, `x` is the gate."""
    if value is None:
        return _SWIGLU.run((x,), (out,), (math,))[0]
    return _SWIGLU_SPLIT.run((x, value), (out,), (math,))[0]


def swiglu_(x: Array, *, math: Math | None = None) -> Array:
    """`swiglu` in place. Returns the view of the gate half, which it overwrote."""
    gate = x[..., : x.shape[-1] // 2] if getattr(x, "ndim", 0) > 0 else None
    return _SWIGLU.run((x,), (gate,), (math,))[0]


def swiglu_rn(x: Array) -> Array:
    """`swiglu` with the bits of PyTorch's `F.silu(gate) * value` on a GPU."""
    return _SWIGLU.run((x,), (None,), ("cuda_precise",))[0]


def residual(branch: Array, scale: Array, residual: Array, *, out: Array | None = None) -> Array:
    """`branch * scale + residual`, with `scale[D]` along the last axis."""
    return _RESIDUAL.run((branch, scale, residual), (out,))[0]


def residual_(branch: Array, scale: Array, residual: Array) -> Array:
    """`residual` in place on `branch`, which it returns."""
    return _RESIDUAL.run((branch, scale, residual), (branch,))[0]


def cast_rope(
    q: Array, rotary: tuple[Array, Array] | None = None, *, out: Array | None = None
) -> Array:
    """Rounds `q[B, T, H, D]` to bfloat16 and rotates it by `(cos, sin)` of `[B or 1, T, 1, C]`."""
    cos, sin = parts("cast_rope", "rotary", rotary, ("cos", "sin"))
    return _CAST_ROPE.run((q, cos, sin), (out,))[0]


def rms_rope_(
    q: Array, k: Array | None, rotary: tuple[Array, Array] | None, eps: float
) -> tuple[Array, Any]:
    """RMS-normalises and rotates each head of `q` and `k` in place. Returns `(q, k)`."""
    cos, sin = parts("rms_rope", "rotary", rotary, ("cos", "sin"))
    _RMS_ROPE.run((q, k, cos, sin), (), (eps,))
    return q, k


def silu_pad_frames(
    x: Array,
    batch: int,
    frames: int,
    padding: int,
    front: int,
    *,
    math: Math | None = None,
    out: Array | None = None,
) -> Array:
    """SiLU of `x[batch * frames, C, 1, H, W]`, padded by reflection, after `front` zero frames.

    The result is `[batch, C, front + frames, H + 2 * padding, W + 2 * padding]`.
    """
    return _SILU_PAD_FRAMES.run((x,), (out,), (batch, frames, padding, front, math))[0]


def gdn_gating(
    a: Array,
    b: Array,
    A_log: Array,
    dt_bias: Array,
    *,
    beta: float = 1.0,
    threshold: float = 20.0,
    math: Math | None = None,
    out: tuple[Array, Array] | None = None,
) -> tuple[Array, Array]:
    """`(-exp(A_log) * softplus(a + dt_bias), sigmoid(b))`, for `a` and `b` of `[rows, H]`."""
    outputs = (None, None) if out is None else parts("gdn_gating", "out", out, ("g", "beta_out"))
    return _GDN_GATING.run((a, b, A_log, dt_bias), outputs, (beta, threshold, math))


def fused_gdn_gating(
    A_log: Array, a: Array, b: Array, dt_bias: Array, beta: float = 1.0, threshold: float = 20.0
) -> tuple[Array, Array]:
    """`gdn_gating` as serving engines call it. Both results are `[1, rows, H]`."""
    return _FUSED_GDN_GATING.run((a, b, A_log, dt_bias), (None, None), (beta, threshold, None))
