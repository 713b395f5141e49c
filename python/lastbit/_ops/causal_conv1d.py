"""The depthwise causal convolution, with `x[B, T, D]`, `weight[W, D]` and states `[N, D, S]`."""

from lastbit import _serving
from lastbit._ops import _forms
from lastbit._types import Array, Indices, Math, Order

_FORWARD = _forms.CausalConv1d()
_STATES = _forms.CausalConv1dStates()
_BACKWARD = _forms.CausalConv1dBackward()
_STEP, _UPDATE, CHANNEL_FIRST_STEP, CHANNEL_FIRST_UPDATE = (
    _forms.CausalConv1dUpdate({"x": tokens, "residual": tokens, "y": tokens, "weight": weight})
    for tokens, weight in (("BD", "WD"), ("BTD", "WD"), ("BD", "DW"), ("BDT", "DW"))
)


def causal_conv1d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    residual: Array | None = None,
    initial_state: Array | None = None,
    final_state: Array | bool | None = False,
    state_len: int | None = None,
    cu_seqlens: Indices | None = None,
    seq_idx: Indices | None = None,
    state_indices: Indices | None = None,
    has_initial_state: Indices | None = None,
    num_accepted: Indices | None = None,
    pad_slot: int | None = None,
    activation: str | None = None,
    order: Order | None = None,
    math: Math | None = None,
    out: Array | None = None,
) -> tuple[Array, Array | None]:
    """Returns `(y, final_state)`.

    `final_state` is True for a new one, or an array to write, which may be `initial_state`. Its
    length is `state_len`, else the initial state's, else W. `y` has the memory order of `x`.
    With `state_indices`, the chosen slots of `initial_state` change in place, and it is returned.
    """
    return _FORWARD.call(
        x,
        weight,
        bias=bias,
        residual=residual,
        initial_state=initial_state,
        cu_seqlens=cu_seqlens,
        seq_idx=seq_idx,
        state_indices=state_indices,
        has_initial_state=_serving.flags(has_initial_state),
        num_accepted=num_accepted,
        y=out,
        final_state=_serving.final(final_state, initial_state, state_indices),
        activation=activation,
        order=order,
        math=math,
        state_len=state_len,
        pad_slot=pad_slot,
    )


def causal_conv1d_states(
    x: Array,
    state_len: int | None = None,
    *,
    initial_state: Array | None = None,
    cu_seqlens: Indices | None = None,
    out: Array | None = None,
) -> Array:
    """The final states of `causal_conv1d`, without convolving."""
    return _STATES.call(
        x, initial_state=initial_state, cu_seqlens=cu_seqlens, final_state=out, state_len=state_len
    )[0]


def causal_conv1d_update(
    x: Array,
    state: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    residual: Array | None = None,
    state_indices: Indices | None = None,
    cache_seqlens: Indices | None = None,
    activation: str | None = None,
    order: Order | None = None,
    math: Math | None = None,
    out: Array | None = None,
) -> Array:
    """Convolves new tokens, `x[B, D]` or `x[B, T, D]`, and advances `state` in place.

    `state_indices[B]` picks each row's slot, and a negative one is padding. `cache_seqlens[B]`
    makes the state a ring.
    """
    return (_STEP if getattr(x, "ndim", 0) == 2 else _UPDATE).call(
        x,
        weight,
        bias=bias,
        residual=residual,
        state=state,
        state_indices=state_indices,
        cache_seqlens=cache_seqlens,
        y=out,
        activation=activation,
        order=order,
        math=math,
    )[0]


def causal_conv1d_backward(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    dy: Array,
    d_final_state: Array | None = None,
    residual: Array | None = None,
    initial_state: Array | None = None,
    cu_seqlens: Indices | None = None,
    seq_idx: Indices | None = None,
    activation: str | None = None,
    order: Order | None = None,
    math: Math | None = None,
) -> tuple[Array, Array, Array | None, Array | None, Array | None]:
    """Returns `(dx, d_weight, d_bias, d_residual, d_initial_state)`; None for an absent input."""
    return _BACKWARD.call(
        x,
        weight,
        bias=bias,
        residual=residual,
        initial_state=initial_state,
        cu_seqlens=cu_seqlens,
        seq_idx=seq_idx,
        dy=dy,
        d_final_state=d_final_state,
        d_weight=True,
        d_bias=bias is not None,
        d_residual=residual is not None,
        d_initial_state=initial_state is not None,
        activation=activation,
        order=order,
        math=math,
    )


def causal_conv1d_fwd_impl(
    x: Array,
    weight: Array,
    bias: Array | None,
    residual: Array | None,
    initial_state: Array | None = None,
    output_final_state: bool = False,
    activation: str | None = None,
    cu_seqlens: Indices | None = None,
) -> tuple[Array, Array | None]:
    """`causal_conv1d` with the signature of the Triton kernels' time-major interface."""
    return _FORWARD.call(
        x,
        weight,
        bias=bias,
        residual=residual,
        initial_state=initial_state,
        cu_seqlens=cu_seqlens,
        final_state=True if output_final_state else False,
        activation=activation,
    )


def causal_conv1d_bwd_impl(
    x: Array,
    dy: Array,
    dht: Array | None,
    weight: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    initial_state: Array | None = None,
    activation: str | None = None,
    cu_seqlens: Indices | None = None,
) -> tuple[Array, Array, Array | None, Array | None, Array | None]:
    """`causal_conv1d_backward` with the signature of the time-major interface."""
    return causal_conv1d_backward(
        x,
        weight,
        bias,
        dy=dy,
        d_final_state=dht,
        residual=residual,
        initial_state=initial_state,
        cu_seqlens=cu_seqlens,
        activation=activation,
    )


def causal_conv1d_update_states(
    x: Array,
    state_len: int,
    initial_state: Array | None = None,
    cu_seqlens: Indices | None = None,
) -> Array:
    """`causal_conv1d_states` with the signature of the time-major interface."""
    return _STATES.call(x, initial_state=initial_state, cu_seqlens=cu_seqlens, state_len=state_len)[
        0
    ]


def causal_conv1d_update_bdt_impl(
    x: Array,
    conv_state: Array,
    weight: Array,
    bias: Array | None = None,
    activation: str | bool | None = None,
    conv_state_indices: Indices | None = None,
) -> Array:
    """`causal_conv1d_update` for `x[B, D]` or `x[B, D, T]` and `weight[D, W]`. True means SiLU."""
    if isinstance(activation, bool):
        activation = "silu" if activation else None
    return (CHANNEL_FIRST_STEP if getattr(x, "ndim", 0) == 2 else CHANNEL_FIRST_UPDATE).call(
        x,
        weight,
        bias=bias,
        state=conv_state,
        state_indices=conv_state_indices,
        activation=activation,
    )[0]
