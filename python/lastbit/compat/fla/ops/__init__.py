from lastbit.compat.fla.ops.gated_delta_rule import (
    chunk_gated_delta_rule,
    fused_recurrent_gated_delta_rule,
)
from lastbit.compat.fla.ops.kda import chunk_kda, fused_recurrent_kda

__all__ = [
    "chunk_kda",
    "fused_recurrent_kda",
    "chunk_gated_delta_rule",
    "fused_recurrent_gated_delta_rule",
]
