"""What the convolution's stand-ins share: `x[B, D, T]`, `weight[D, W]`, states `[B, D, W - 1]`."""

from typing import Any

from torch import Tensor

from lastbit._ops import _forms
from lastbit.compat import _strides

FORWARD = _forms.CausalConv1d({"x": "BDT", "y": "BDT", "weight": "DW"})


def forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    return_final_states: bool,
    final_states_out: Tensor | None,
    activation: str | None,
    order: str,
) -> Any:
    state_len = (
        weight.shape[1] - 1 if return_final_states and getattr(weight, "ndim", 0) == 2 else None
    )
    y, states = FORWARD.call(
        x,
        weight,
        bias=bias,
        seq_idx=seq_idx,
        initial_state=initial_states,
        final_state=final_states_out if return_final_states else False,
        activation=activation,
        order=order,
        state_len=state_len,
    )
    if isinstance(x, Tensor):
        batch, channel, token = x.stride()
        if batch < channel or batch < token or (channel != 1 and token != 1):  # Else y lies like x.
            y = _strides.like(y, x, unit_axes=(1, 2))
    return (y, states) if return_final_states else y


def channel_last(states: Any) -> Any:
    """The package's new states lie so, and its callers' kernels rely on that."""
    if isinstance(states, Tensor):
        return states.mT.contiguous().mT
    return states.swapaxes(1, 2).copy().swapaxes(1, 2)
