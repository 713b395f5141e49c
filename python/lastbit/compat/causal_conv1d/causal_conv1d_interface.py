"""The convolution with the interface and the bits of the causal-conv1d package."""

from typing import Any

from torch import Tensor

from lastbit._ops.causal_conv1d import CHANNEL_FIRST_STEP, CHANNEL_FIRST_UPDATE
from lastbit.compat import _channel_first, causal_conv1d_triton


class UnsupportedActivationError(ValueError, NotImplementedError):
    """The package raises NotImplementedError where the rest of lastbit raises ValueError."""


def _checked(activation: str | None) -> str | None:
    if activation is None or activation == "silu" or str(activation).lower() in ("silu", "swish"):
        return activation
    raise UnsupportedActivationError(
        f"causal_conv1d: activation: expected None, 'silu' or 'swish', got {activation!r}"
    )


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Any:
    """Convolves `x[B, D, T]` with `weight[D, W]`. Returns `y`, or `(y, states[B, D, W - 1])`."""
    results = _channel_first.forward(
        x,
        weight,
        bias,
        seq_idx,
        initial_states,
        return_final_states,
        final_states_out,
        _checked(activation),
        "bias_first",
    )
    if return_final_states and final_states_out is None:
        return results[0], _channel_first.channel_last(results[1])
    return results


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    """Convolves `x[B, D]` or `x[B, D, T]`, and advances `conv_state` in place."""
    return (CHANNEL_FIRST_STEP if getattr(x, "ndim", 0) == 2 else CHANNEL_FIRST_UPDATE).call(
        x,
        weight,
        bias=bias,
        state=conv_state,
        state_indices=conv_state_indices,
        cache_seqlens=cache_seqlens,
        activation=_checked(activation),
        order="bias_first",
    )[0]


def causal_conv1d_ref(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Any:
    """`causal_conv1d_fn` in plain PyTorch."""
    return causal_conv1d_triton.causal_conv1d_ref(
        x, weight, bias, initial_states, return_final_states, final_states_out, _checked(activation)
    )


def causal_conv1d_update_ref(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
) -> Tensor:
    """`causal_conv1d_update` in plain PyTorch."""
    return causal_conv1d_triton.causal_conv1d_update_ref(
        x, conv_state, weight, bias, _checked(activation), cache_seqlens
    )
