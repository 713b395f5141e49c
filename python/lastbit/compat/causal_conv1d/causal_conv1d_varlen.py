"""The final states of packed sequences, with the interface of the causal-conv1d package."""

from types import SimpleNamespace as Arguments

from torch import Tensor

from lastbit._form import Form
from lastbit._torch import formulas

_STATES = Form(
    "causal_conv1d_states", "x cu_seqlens", "final_state", "state_len", {"x": ("TD", "BTD")}
)


def causal_conv1d_varlen_states(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    """The last `state_len` tokens of each sequence in `x[T, D]`, after zeros, as `[N, D, S]`."""
    return _STATES.run((x, cu_seqlens), (None,), (state_len,))[0]


def causal_conv1d_varlen_states_ref(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    """`causal_conv1d_varlen_states` in plain PyTorch."""
    given = Arguments(
        x=x[None], initial_state=None, cu_seqlens=cu_seqlens.tolist(), state_len=state_len
    )
    return formulas.causal_conv1d_states(given)["final_state"]
