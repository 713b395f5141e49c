from lastbit._form import Form
from lastbit._types import Array, Indices, Math

_DELTA_RULE = Form("gated_delta_rule")


def gated_delta_rule(
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    beta: Array,
    *,
    initial_state: Array | None = None,
    final_state: Array | bool | None = False,
    cu_seqlens: Indices | None = None,
    state_indices: Indices | None = None,
    scale: float | None = None,
    l2norm: bool = False,
    math: Math | None = None,
    out: Array | None = None,
) -> tuple[Array, Array | None]:
    """The recurrence of Gated DeltaNet, for prefill and decoding. Returns `(y, final_state)`.

    `final_state` is True for a new one, or an array to write, which may be `initial_state`. With
    `state_indices`, the chosen slots of `initial_state` change in place, and it is returned.
    """
    if state_indices is not None and (final_state is None or isinstance(final_state, bool)):
        final_state = initial_state
    return _DELTA_RULE.run(
        (q, k, v, g, beta, initial_state, cu_seqlens, state_indices),
        (out, False if final_state is None else final_state),
        (scale, l2norm, math),
    )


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
    cu_seqlens: Indices | None = None,
) -> tuple[Array, Array | None]:
    """`gated_delta_rule` with the signature of flash-linear-attention."""
    return _DELTA_RULE.run(
        (q, k, v, g, beta, initial_state, cu_seqlens, None),
        (None, bool(output_final_state)),
        (scale, use_qk_l2norm_in_kernel, None),
    )


# One kernel serves prefill and decoding, so that they agree to the bit.
fused_recurrent_gated_delta_rule = chunk_gated_delta_rule
