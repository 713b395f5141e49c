"""The kernels between a model's matrix products, with the same bits on every CPU and GPU.

Every function takes PyTorch tensors or NumPy arrays, with any strides, without copying them.
`lastbit.compat` stands in for other packages, `lastbit.transformers` speeds up a model, and
`lastbit.testing` compares a kernel's output with these.
"""

from lastbit import _native, _registration, compat, testing, transformers
from lastbit._convolution import (
    causal_conv1d,
    causal_conv1d_backward,
    causal_conv1d_bwd_impl,
    causal_conv1d_fwd_impl,
    causal_conv1d_states,
    causal_conv1d_update,
    causal_conv1d_update_bdt_impl,
    causal_conv1d_update_states,
)
from lastbit._registration import register_torch_operators
from lastbit._scans import (
    chunk_gated_delta_rule,
    fused_recurrent_gated_delta_rule,
    gated_delta_rule,
    mamba3_siso,
    mamba3_siso_combined,
)
from lastbit._settings import backends, targets, using
from lastbit._streaming import (
    cast_rope,
    elementwise,
    fused_gdn_gating,
    gdn_gating,
    residual,
    residual_,
    rms_rope_,
    silu_pad_frames,
    swiglu,
    swiglu_,
    swiglu_rn,
)

__version__ = _native.version()
__all__ = [
    "backends",
    "cast_rope",
    "causal_conv1d",
    "causal_conv1d_backward",
    "causal_conv1d_bwd_impl",
    "causal_conv1d_fwd_impl",
    "causal_conv1d_states",
    "causal_conv1d_update",
    "causal_conv1d_update_bdt_impl",
    "causal_conv1d_update_states",
    "chunk_gated_delta_rule",
    "compat",
    "elementwise",
    "fused_gdn_gating",
    "fused_recurrent_gated_delta_rule",
    "gated_delta_rule",
    "gdn_gating",
    "mamba3_siso",
    "mamba3_siso_combined",
    "register_torch_operators",
    "residual",
    "residual_",
    "rms_rope_",
    "silu_pad_frames",
    "swiglu",
    "swiglu_",
    "swiglu_rn",
    "targets",
    "testing",
    "transformers",
    "using",
]

_registration.register_with_torch()
