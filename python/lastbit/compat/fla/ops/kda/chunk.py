from typing import Any

from lastbit._types import Array, Indices
from lastbit.compat.fla.ops.kda.fused_recurrent import fused_recurrent_kda


def chunk_kda(
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    beta: Array,
    scale: float | None = None,
    initial_state: Array | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    safe_gate: bool = False,
    lower_bound: float | None = None,
    disable_recompute: bool = False,
    return_intermediate_states: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Indices | None = None,
    cu_seqlens_cpu: Indices | None = None,
    cp_context: object = None,
    **kwargs: Any,
) -> tuple[Array, Array | None]:
    """`fused_recurrent_kda`, to the bit. It also takes `A_log` and `dt_bias`.

    `return_intermediate_states` and `cp_context` raise NotImplementedError.
    """
    if safe_gate and use_gate_in_kernel and lower_bound is None:
        raise ValueError("kda: lower_bound: expected a number, since safe_gate is set, got None")
    return fused_recurrent_kda(
        *(q, k, v, g, beta),
        scale=scale,
        initial_state=initial_state,
        output_final_state=output_final_state,
        use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel,
        use_gate_in_kernel=use_gate_in_kernel,
        use_beta_sigmoid_in_kernel=use_beta_sigmoid_in_kernel,
        allow_neg_eigval=allow_neg_eigval,
        lower_bound=lower_bound,
        state_v_first=state_v_first,
        cu_seqlens=cu_seqlens,
        return_intermediate_states=return_intermediate_states,
        cp_context=cp_context,
        **kwargs,
    )
