"""The package's kernels without autograd, which `mamba_ssm`'s fused layers call."""

import torch
from torch import Tensor

from lastbit._torch.formulas import causal_conv1d as gradients
from lastbit.compat import _channel_first, _strides
from lastbit.compat.causal_conv1d.causal_conv1d_interface import (
    causal_conv1d_fn,
    causal_conv1d_update,
)


def _activation(silu: bool) -> str | None:
    return "silu" if silu else None


@torch.no_grad()
def causal_conv1d_fwd_function(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    final_states_out: Tensor | None,
    silu_activation: bool,
) -> Tensor:
    """Returns `y`, and writes `final_states_out` if it is given."""
    writes_states = final_states_out is not None
    results = causal_conv1d_fn(
        *(x, weight, bias, seq_idx, initial_states, writes_states, final_states_out),
        activation=_activation(silu_activation),
    )
    return results[0] if writes_states else results


@torch.no_grad()
def causal_conv1d_bwd_function(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dout: Tensor,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    dfinal_states: Tensor | None,
    dx: Tensor | None,
    return_dinitial_states: bool,
    silu_activation: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """Returns `(dx, dweight, dbias, dinitial_states)`, with the first in `dx` if that is given."""
    if dx is not None and (dx.shape != x.shape or dx.dtype != x.dtype):
        expected, got = f"{x.dtype} {list(x.shape)}", f"{dx.dtype} {list(dx.shape)}"
        raise ValueError(f"causal_conv1d_backward: dx: expected {expected} like x, got {got}")
    if return_dinitial_states and initial_states is None:
        initial_states = x.new_zeros(*x.shape[:2], weight.shape[-1] - 1)
    inputs = {"x": x.mT, "weight": weight.mT, "bias": bias, "initial_state": initial_states}
    needed = [name for name, value in inputs.items() if value is not None]
    options = {"activation": _activation(silu_activation), "order": "bias_first"}
    found = gradients.causal_conv1d(
        inputs | options | {"seq_idx": seq_idx},
        {"y": dout.mT} | ({} if dfinal_states is None else {"final_state": dfinal_states}),
        needed,
    )
    return (
        _strides.like(found["x"].mT, x) if dx is None else dx.copy_(found["x"].mT),
        found["weight"].mT,
        found.get("bias"),
        _channel_first.channel_last(found["initial_state"]) if return_dinitial_states else None,
    )


@torch.no_grad()
def causal_conv1d_update_function(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    silu_activation: bool,
    cache_seqlens: Tensor | None,
    conv_state_indices: Tensor | None,
) -> Tensor:
    """Returns `y`, and advances `conv_state` in place."""
    return causal_conv1d_update(
        x, conv_state, weight, bias, _activation(silu_activation), cache_seqlens, conv_state_indices
    )
