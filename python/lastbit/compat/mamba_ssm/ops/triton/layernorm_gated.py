from typing import Any

import lastbit
from lastbit._types import Array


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
    if bias is not None:
        raise NotImplementedError(
            "rmsnorm_fn: bias: expected None, since lastbit lacks it, got one"
        )
    width = x.shape[-1]
    if group_size is not None and (group_size < 1 or width % group_size):
        raise ValueError(f"rmsnorm_fn: group_size: expected a divisor of {width}, got {group_size}")
    groups = 1 if group_size is None else width // group_size
    return lastbit.fused_rms_norm(
        x, weight, eps, gate=z, groups=groups, gate_first=not norm_before_gate, math="cuda_fast"
    )


def __getattr__(name: str) -> object:
    # On first use, since the stand-in also serves NumPy's users.
    if name != "RMSNorm":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from lastbit.compat._gated_norm import RMSNorm

    return RMSNorm
