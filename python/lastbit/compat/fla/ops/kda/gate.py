from typing import TYPE_CHECKING

from lastbit.compat import _delta_rule

if TYPE_CHECKING:  # The stand-in also serves NumPy's users, who need no PyTorch.
    from torch import Tensor, dtype


def fused_kda_gate(
    g: "Tensor",
    A_log: "Tensor",
    dt_bias: "Tensor | None" = None,
    lower_bound: float | None = None,
    output_dtype: "dtype | None" = None,
) -> "Tensor":
    """The logarithm of KDA's decay, in float32 unless `output_dtype` is given."""
    result = _delta_rule.key_log_decay(g, A_log, dt_bias, lower_bound)
    return result if output_dtype is None else result.to(output_dtype)
