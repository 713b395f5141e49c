"""The delta rule in float32 PyTorch, for tests. The two take `g` and `beta` in opposite orders."""

from types import SimpleNamespace as Arguments
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The stand-in also serves NumPy's users, who need no PyTorch.
    from torch import Tensor


def naive_chunk_gated_delta_rule(
    q: "Tensor",
    k: "Tensor",
    v: "Tensor",
    g: "Tensor",
    beta: "Tensor",
    chunk_size: int = 64,
    scale: float | None = None,
    initial_state: "Tensor | None" = None,
    output_final_state: bool = False,
) -> "tuple[Tensor, Tensor | None]":
    """Returns `(y, final_state)`. `chunk_size` changes nothing."""
    from lastbit._torch.formulas.gated_delta_rule import gated_delta_rule

    tensors = {"q": q, "k": k, "v": v, "g": g, "beta": beta, "initial_state": initial_state}
    widened = {name: None if x is None else x.float() for name, x in tensors.items()}
    results = gated_delta_rule(
        Arguments(**widened, scale=scale, l2norm=False, cu_seqlens=None, state_indices=None)
    )
    return results["y"].contiguous(), results["final_state"] if output_final_state else None


def naive_recurrent_gated_delta_rule(
    q: "Tensor",
    k: "Tensor",
    v: "Tensor",
    beta: "Tensor",
    g: "Tensor",
    scale: float | None = None,
    initial_state: "Tensor | None" = None,
    output_final_state: bool = False,
) -> "tuple[Tensor, Tensor | None]":
    """Returns `(y, final_state)`."""
    return naive_chunk_gated_delta_rule(
        q, k, v, g, beta, 64, scale, initial_state, output_final_state
    )
