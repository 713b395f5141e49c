"""The depthwise causal convolution, with `x[B, T, D]`, `weight[W, D]` and states `[N, D, S]`."""

from lastbit import _serving
from lastbit._form import Form
from lastbit._types import Array, Indices, Math, Order

_FORWARD = Form("causal_conv1d")
_SERVED = Form("causal_conv1d", with_added=True)
_STATES = Form("causal_conv1d_states")
_BACKWARD = Form("causal_conv1d_backward", options="activation order math")


def _update_form(tokens: str, weight: str) -> Form:
    inputs = "x state weight bias residual state_indices cache_seqlens"
    axes = {"x": tokens, "residual": tokens, "y": tokens, "weight": weight}
    return Form("causal_conv1d_update", inputs, axes=axes)


_STEP = _update_form("BD", "WD")
_UPDATE = _update_form("BTD", "WD")
CHANNEL_FIRST_STEP = _update_form("BD", "DW")
CHANNEL_FIRST_UPDATE = _update_form("BDT", "DW")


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
    serving = (state_indices, _serving.flags(has_initial_state), num_accepted)
    return _SERVED.run(
        (x, weight, bias, residual, initial_state, cu_seqlens, seq_idx, *serving),
        (out, _serving.final(final_state, initial_state, state_indices)),
        (activation, order, math, state_len, pad_slot),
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
    return _STATES.run((x, initial_state, cu_seqlens), (out,), (state_len,))[0]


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
    return (_STEP if getattr(x, "ndim", 0) == 2 else _UPDATE).run(
        (x, state, weight, bias, residual, state_indices, cache_seqlens),
        (out,),
        (activation, order, math),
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
    return _BACKWARD.run(
        (x, weight, bias, residual, initial_state, cu_seqlens, seq_idx, dy, d_final_state),
        (True, True, bias is not None, residual is not None, initial_state is not None),
        (activation, order, math),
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
    return _FORWARD.run(
        (x, weight, bias, residual, initial_state, cu_seqlens, None),
        (None, bool(output_final_state)),
        (activation, None, None, None),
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
    return _BACKWARD.run(
        (x, weight, bias, residual, initial_state, cu_seqlens, None, dy, dht),
        (True, True, bias is not None, residual is not None, initial_state is not None),
        (activation, None, None),
    )


def causal_conv1d_update_states(
    x: Array,
    state_len: int,
    initial_state: Array | None = None,
    cu_seqlens: Indices | None = None,
) -> Array:
    """`causal_conv1d_states` with the signature of the time-major interface."""
    return _STATES.run((x, initial_state, cu_seqlens), (None,), (state_len,))[0]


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
    return (CHANNEL_FIRST_STEP if getattr(x, "ndim", 0) == 2 else CHANNEL_FIRST_UPDATE).run(
        (x, conv_state, weight, bias, None, conv_state_indices, None),
        (None,),
        (activation, None, None),
    )[0]
