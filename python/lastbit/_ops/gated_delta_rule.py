from lastbit import _serving
from lastbit._ops import _forms
from lastbit._types import Array, Indices, Math

_DELTA_RULE = _forms.GatedDeltaRule()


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
    has_initial_state: Indices | None = None,
    num_accepted: Indices | None = None,
    pad_slot: int | None = None,
    scale: float | None = None,
    l2norm: bool = False,
    math: Math | None = None,
    out: Array | None = None,
) -> tuple[Array, Array | None]:
    """The recurrence of Gated DeltaNet, for prefill and decoding. Returns `(y, final_state)`.

    A `g[B, T, HV, K]` gives each key channel its decay, as in KDA. `final_state` is True for a new
    one, or an array to write, which may be `initial_state`. With `state_indices`, the chosen slots
    of `initial_state` change in place, and it is returned.
    """
    by_head, by_key = (None, g) if getattr(g, "ndim", 0) == 4 else (g, None)
    return _DELTA_RULE.call(
        q,
        k,
        v,
        g=by_head,
        gk=by_key,
        beta=beta,
        initial_state=initial_state,
        cu_seqlens=cu_seqlens,
        state_indices=state_indices,
        has_initial_state=_serving.flags(has_initial_state),
        num_accepted=num_accepted,
        y=out,
        final_state=_serving.final(final_state, initial_state, state_indices),
        scale=scale,
        l2norm=l2norm,
        math=math,
        pad_slot=pad_slot,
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
    return gated_delta_rule(
        *(q, k, v, g, beta),
        initial_state=initial_state,
        final_state=bool(output_final_state),
        cu_seqlens=cu_seqlens,
        scale=scale,
        l2norm=use_qk_l2norm_in_kernel,
    )


# One kernel serves prefill and decoding, so that they agree to the bit.
fused_recurrent_gated_delta_rule = chunk_gated_delta_rule
