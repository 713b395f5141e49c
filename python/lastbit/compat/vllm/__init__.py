"""The convolution and the delta rule with the signatures of vLLM 0.35.

Slot 0 is padding, as in vLLM. The outputs of padding are zeros, where vLLM leaves them unwritten.
"""

from lastbit.compat.vllm.causal_conv1d import causal_conv1d_fn, causal_conv1d_update
from lastbit.compat.vllm.delta_rule import (
    chunk_gated_delta_rule,
    fused_recurrent_gated_delta_rule,
    fused_sigmoid_gating_delta_rule_update,
)

__all__ = [
    "causal_conv1d_fn",
    "causal_conv1d_update",
    "chunk_gated_delta_rule",
    "fused_recurrent_gated_delta_rule",
    "fused_sigmoid_gating_delta_rule_update",
]
