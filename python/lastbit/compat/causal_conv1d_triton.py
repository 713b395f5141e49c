"""Stands in for the Triton port of causal-conv1d, with the bits of its kernels.

Unlike the package's, its default activation is SiLU, and it takes "relu" and "identity" too.
"""

from typing import Any

from torch import Tensor

from lastbit._ops.causal_conv1d import CHANNEL_FIRST_STEP, CHANNEL_FIRST_UPDATE
from lastbit.compat import _channel_first


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = "silu",
) -> Any:
    """Convolves `x[B, D, T]` with `weight[D, W]`. Returns `y`, or `(y, states[B, D, W - 1])`."""
    inputs = (x, weight, bias, seq_idx, initial_states)
    return _channel_first.forward(
        inputs, return_final_states, final_states_out, activation, "bias_last"
    )


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = "silu",
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    """Convolves `x[B, D]` or `x[B, D, T]`, and advances `conv_state` in place."""
    return (CHANNEL_FIRST_STEP if getattr(x, "ndim", 0) == 2 else CHANNEL_FIRST_UPDATE).run(
        (x, conv_state, weight, bias, None, conv_state_indices, cache_seqlens),
        (None,),
        (activation, "bias_last", None),
    )[0]


def causal_conv1d_ref(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = "silu",
) -> Any:
    """`causal_conv1d_fn` in plain PyTorch."""
    return _channel_first.forward_reference(
        x, weight, bias, initial_states, return_final_states, final_states_out, activation
    )


def causal_conv1d_update_ref(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = "silu",
    cache_seqlens: Tensor | None = None,
) -> Tensor:
    """`causal_conv1d_update` in plain PyTorch."""
    return _channel_first.update_reference(x, conv_state, weight, bias, activation, cache_seqlens)
