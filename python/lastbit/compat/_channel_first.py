"""What the convolution's stand-ins share: `x[B, D, T]`, `weight[D, W]`, states `[B, D, W - 1]`."""

from types import SimpleNamespace as Arguments
from typing import Any

import torch
from torch import Tensor

from lastbit import _native
from lastbit._form import Form
from lastbit._torch.formulas import causal_conv1d as formulas

_AXES = {"x": "BDT", "y": "BDT", "weight": "DW"}
FORWARD = Form("causal_conv1d", "x weight bias seq_idx initial_state", axes=_AXES)


def forward(
    inputs: tuple[Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None],
    return_final_states: bool,
    final_states_out: Tensor | None,
    activation: str | None,
    order: str,
) -> Any:
    if not return_final_states:
        return FORWARD.run(inputs, (None, False), (activation, order, None, None))[0]
    weight = inputs[1]
    state_len = weight.shape[1] - 1 if getattr(weight, "ndim", 0) == 2 else None
    return FORWARD.run(inputs, (None, final_states_out), (activation, order, None, state_len))


def channel_last(states: Any) -> Any:
    """The package's new states lie so, and its callers' kernels rely on that."""
    if isinstance(states, Tensor):
        return states.mT.contiguous().mT
    return states.swapaxes(1, 2).copy().swapaxes(1, 2)


def _widened(tensor: Any) -> Any:
    return None if tensor is None else tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def forward_reference(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    initial_states: Tensor | None,
    return_final_states: bool,
    final_states_out: Tensor | None,
    activation: str | None,
) -> Any:
    if initial_states is None:
        initial_states = x.new_zeros(*x.shape[:2], weight.shape[1] - 1)
    y, states = formulas.convolve(
        _widened(x),
        _widened(initial_states),
        _widened(weight),
        _widened(bias),
        _native.canonical("causal_conv1d", "activation", activation),
    )
    if not return_final_states:
        return y.to(x.dtype)
    if final_states_out is None:
        final_states_out = x.new_empty(states.shape)
    return y.to(x.dtype), final_states_out.copy_(states)


def update_reference(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str | None,
    cache_seqlens: Tensor | None,
) -> Tensor:
    results = formulas.causal_conv1d_update(
        Arguments(
            x=_widened(x[:, None] if x.ndim == 2 else x.mT),
            state=_widened(conv_state),
            weight=_widened(weight.T),
            bias=_widened(bias),
            residual=None,
            state_indices=None,
            cache_seqlens=cache_seqlens,
            activation=_native.canonical("causal_conv1d", "activation", activation),
        )
    )
    conv_state.copy_(results["state"])
    return (results["y"][:, 0] if x.ndim == 2 else results["y"].mT).to(x.dtype)
