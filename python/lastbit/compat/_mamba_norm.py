from typing import Any

from lastbit._ops.fused_rms_norm import fused_rms_norm
from lastbit._types import Array
from lastbit.compat._options import refuse


def rmsnorm_fn(
    x: Array,
    weight: Array,
    bias: Any,
    z: Array | None = None,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
) -> Array:
    """Mamba-2's gated norm. `bias` must be None."""
    refuse("rmsnorm_fn", bias=bias)
    width = x.shape[-1]
    if group_size is not None and (group_size < 1 or width % group_size):
        raise ValueError(f"rmsnorm_fn: group_size: expected a divisor of {width}, got {group_size}")
    groups = 1 if group_size is None else width // group_size
    return fused_rms_norm(
        x, weight, eps, gate=z, groups=groups, gate_first=not norm_before_gate, math="cuda_fast"
    )
