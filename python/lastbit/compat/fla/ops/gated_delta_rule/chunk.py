from typing import Any

from lastbit._types import Array, Indices
from lastbit.compat import _delta_rule


def _ends_with_offsets(args: tuple[Any, ...]) -> bool:
    """FLA's tenth argument is a flag, and lastbit's is `cu_seqlens`."""
    return len(args) == 10 and not isinstance(args[9], int) and getattr(args[9], "ndim", 1) > 0


@_delta_rule.also_in_lastbits_order(_ends_with_offsets)
def chunk_gated_delta_rule(
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    beta: Array,
    scale: float | None = None,
    initial_state: Array | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Indices | None = None,
    cu_seqlens_cpu: Indices | None = None,
    cp_context: object = None,
    **kwargs: Any,
) -> tuple[Array, Array | None]:
    """Returns `(y, final_state)`.

    It also takes `use_gate_in_kernel`, `A_log` and `dt_bias`. `chunk_size` and `cu_seqlens_cpu`
    change nothing. Any other option that is set raises NotImplementedError.
    """
    A_log, dt_bias = kwargs.pop("A_log", None), kwargs.pop("dt_bias", None)
    if kwargs.pop("use_gate_in_kernel", False):
        g = _delta_rule.log_decay(g, A_log, dt_bias)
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
        others=kwargs | {"cp_context": cp_context},
    )


chunk_gdn = chunk_gated_delta_rule
