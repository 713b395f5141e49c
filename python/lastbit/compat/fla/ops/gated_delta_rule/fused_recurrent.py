from typing import Any

from lastbit._types import Array, Indices
from lastbit.compat import _delta_rule


def _has_beta_fifth(args: tuple[Any, ...]) -> bool:
    """FLA's fifth argument is `gk[B, T, HV, K]`, and lastbit's is `beta[B, T, HV]`."""
    return len(args) >= 5 and getattr(args[4], "ndim", 0) == 3


@_delta_rule.also_in_lastbits_order(_has_beta_fifth)
def fused_recurrent_gated_delta_rule(
    q: Array,
    k: Array,
    v: Array,
    g: Array | None = None,
    gk: Array | None = None,
    gv: Array | None = None,
    beta: Array | None = None,
    scale: float | None = None,
    initial_state: Array | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Array | None = None,
    dt_bias: Array | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Indices | None = None,
    **kwargs: Any,
) -> tuple[Array, Array | None]:
    """Returns `(y, final_state)`. `gv` and unknown options raise NotImplementedError."""
    decay: Any = _delta_rule.log_decay(g, A_log, dt_bias) if use_gate_in_kernel else g
    if gk is not None:
        decay = gk if decay is None else _delta_rule.float32(decay)[..., None] + gk
    return _delta_rule.scan(
        (q, k, v, decay, beta),
        scale=scale,
        initial_state=initial_state,
        output_final_state=output_final_state,
        l2norm=use_qk_l2norm_in_kernel,
        beta_sigmoid=use_beta_sigmoid_in_kernel,
        allow_neg_eigval=allow_neg_eigval,
        state_v_first=state_v_first,
        cu_seqlens=cu_seqlens,
        others=kwargs | {"gv": gv},
    )


fused_recurrent_gdn = fused_recurrent_gated_delta_rule
