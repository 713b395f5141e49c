"""Stands in for the Triton port of causal-conv1d, with the bits of its kernels.

Unlike the package's, its default activation is SiLU, and it takes "relu" and "identity" too.
"""

from types import SimpleNamespace as Arguments
from typing import Any

import torch
from torch import Tensor

from lastbit import _native
from lastbit._ops.causal_conv1d import CHANNEL_FIRST_STEP, CHANNEL_FIRST_UPDATE
from lastbit._torch.formulas import causal_conv1d as formulas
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
    return _channel_first.forward(
        x,
        weight,
        bias,
        seq_idx,
        initial_states,
        return_final_states,
        final_states_out,
        activation,
        "bias_last",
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
    return (CHANNEL_FIRST_STEP if getattr(x, "ndim", 0) == 2 else CHANNEL_FIRST_UPDATE).call(
        x,
        weight,
        bias=bias,
        state=conv_state,
        state_indices=conv_state_indices,
        cache_seqlens=cache_seqlens,
        activation=activation,
        order="bias_last",
    )[0]


def _widened(tensor: Any) -> Any:
    return None if tensor is None else tensor.to(torch.promote_types(tensor.dtype, torch.float32))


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
    if initial_states is None:
        initial_states = x.new_zeros(*x.shape[:2], weight.shape[1] - 1)
    function = _native.canonical("causal_conv1d", "activation", activation)
    y, states = formulas.convolve(
        _widened(x), _widened(initial_states), _widened(weight), _widened(bias), function
    )
    if not return_final_states:
        return y.to(x.dtype)
    if final_states_out is None:
        final_states_out = x.new_empty(states.shape)
    return y.to(x.dtype), final_states_out.copy_(states)


def causal_conv1d_update_ref(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = "silu",
    cache_seqlens: Tensor | None = None,
) -> Tensor:
    """`causal_conv1d_update` in plain PyTorch."""
    tensors = {"x": x[:, None] if x.ndim == 2 else x.mT, "state": conv_state, "weight": weight.T}
    given = Arguments(**{name: _widened(t) for name, t in tensors.items()}, bias=_widened(bias))
    given.residual, given.state_indices, given.cache_seqlens = None, None, cache_seqlens
    given.activation = _native.canonical("causal_conv1d", "activation", activation)
    results = formulas.causal_conv1d_update(given)
    conv_state.copy_(results["state"])
    return (results["y"][:, 0] if x.ndim == 2 else results["y"].mT).to(x.dtype)
