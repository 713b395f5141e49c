"""The logarithm of Gated DeltaNet's decay: `-exp(A_log) * softplus(g + dt_bias)`."""

from typing import TYPE_CHECKING

from lastbit.compat import _delta_rule

if TYPE_CHECKING:  # The stand-in also serves NumPy's users, who need no PyTorch.
    from torch import Tensor, dtype


def fused_gdn_gate(
    g: "Tensor",
    A_log: "Tensor",
    dt_bias: "Tensor | None" = None,
    output_dtype: "dtype | None" = None,
) -> "Tensor":
    """In float32, unless `output_dtype` is given."""
    result = _delta_rule.log_decay(g, A_log, dt_bias)
    return result if output_dtype is None else result.to(output_dtype)


def naive_gdn_gate(
    g: "Tensor",
    A_log: "Tensor",
    dt_bias: "Tensor | None" = None,
    output_dtype: "dtype | None" = None,
) -> "Tensor":
    """`fused_gdn_gate` in plain PyTorch."""
    from torch.nn.functional import softplus

    shifted = g.float() if dt_bias is None else g.float() + dt_bias
    result = softplus(shifted) * -A_log.float().exp()
    return result if output_dtype is None else result.to(output_dtype)
