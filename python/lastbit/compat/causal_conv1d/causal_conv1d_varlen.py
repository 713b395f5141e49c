"""The final states of packed sequences, with the interface of the causal-conv1d package."""

from types import SimpleNamespace as Arguments

import torch
import torch.nn.functional as F
from torch import Tensor

from lastbit._ops import _forms
from lastbit._torch.formulas import causal_conv1d as formulas
from lastbit.compat._channel_first import channel_last

_STATES = _forms.CausalConv1dStates({"x": "TD"})


def _from_start_to_end(x: Tensor, cu_seqlens: Tensor) -> Tensor:
    """The package's offsets may leave out tokens at either end. Those become two more sequences."""
    offsets = F.pad(torch.as_tensor(cu_seqlens, device=x.device), (1, 0))
    return F.pad(offsets, (0, 1), value=x.shape[0])


def causal_conv1d_varlen_states(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    """The last `state_len` tokens of each sequence in `x[T, D]`, after zeros, as `[N, D, S]`."""
    if not isinstance(x, Tensor) or x.ndim != 2 or cu_seqlens is None:
        return channel_last(_STATES.call(x, cu_seqlens=cu_seqlens, state_len=state_len)[0])
    offsets = _from_start_to_end(x, cu_seqlens)
    return channel_last(_STATES.call(x, cu_seqlens=offsets, state_len=state_len)[0][1:-1])


def causal_conv1d_varlen_states_ref(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    """`causal_conv1d_varlen_states` in plain PyTorch."""
    offsets = _from_start_to_end(x, cu_seqlens).tolist()
    given = Arguments(x=x[None], initial_state=None, cu_seqlens=offsets, state_len=state_len)
    return channel_last(formulas.causal_conv1d_states(given)["final_state"][1:-1])
