from typing import Any

from lastbit._types import Array, Indices
from lastbit.compat import _delta_rule


def fused_recurrent_kda(
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    beta: Array,
    A_log: Array | None = None,
    dt_bias: Array | None = None,
    scale: float | None = None,
    initial_state: Array | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    lower_bound: float | None = None,
    state_v_first: bool = False,
    cu_seqlens: Indices | None = None,
    **kwargs: Any,
) -> tuple[Array, Array | None]:
    """Returns `(y, final_state)`. Unknown options raise NotImplementedError."""
    if getattr(g, "ndim", 0) != 4:
        got = list(g.shape) if hasattr(g, "shape") else type(g).__name__
        raise ValueError(f"kda: g: expected shape [B, T, HV, K], got {got}")
    if use_gate_in_kernel:
        g = _delta_rule.key_log_decay(g, A_log, dt_bias, lower_bound)
    return _delta_rule.scan(
        (q, k, v, g, beta),
        scale=scale,
        initial_state=initial_state,
        output_final_state=output_final_state,
        l2norm=use_qk_l2norm_in_kernel,
        beta_sigmoid=use_beta_sigmoid_in_kernel,
        allow_neg_eigval=allow_neg_eigval,
        state_v_first=state_v_first,
        cu_seqlens=cu_seqlens,
        others=kwargs,
    )
