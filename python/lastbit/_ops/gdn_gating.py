from lastbit._form import parts
from lastbit._ops import _forms
from lastbit._types import Array, Math

_GDN_GATING = _forms.GdnGating()
_FUSED_GDN_GATING = _forms.GdnGating(dict.fromkeys(("g", "beta_out"), ("BRH", "RH")))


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
    g, beta_out = (
        (None, None) if out is None else parts("gdn_gating", "out", out, ("g", "beta_out"))
    )
    return _GDN_GATING.call(
        a, b, A_log, dt_bias, g=g, beta_out=beta_out, beta=beta, threshold=threshold, math=math
    )


def fused_gdn_gating(
    A_log: Array, a: Array, b: Array, dt_bias: Array, beta: float = 1.0, threshold: float = 20.0
) -> tuple[Array, Array]:
    """`gdn_gating` as serving engines call it. Both results are `[1, rows, H]`."""
    return _FUSED_GDN_GATING.call(a, b, A_log, dt_bias, beta=beta, threshold=threshold)
