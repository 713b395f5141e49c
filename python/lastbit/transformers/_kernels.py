"""The functions of transformers' modeling files, on lastbit's kernels.

Each takes the layer's `Setting` and then the stock function's arguments. For a call that is better
left to the stock function it returns the reason, as a string, having changed nothing.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from lastbit._ops.causal_conv1d import CHANNEL_FIRST_UPDATE
from lastbit._ops.gated_delta_rule import gated_delta_rule
from lastbit.compat._channel_first import FORWARD
from lastbit.transformers import _mamba
from lastbit.transformers._setting import Setting, kept_for_backward

_ACTIVATIONS = (None, "silu", "swish", "relu")
# For a stock function whose own result may be None.
DECLINED = object()


def _convolve(
    setting: Setting,
    hidden_states: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    dilation: int = 1,
    **kwargs: Any,
) -> Tensor | str:
    if activation not in _ACTIVATIONS or dilation != 1:
        return "dilated, or with another activation"
    if reason := setting.reason_to_leave(hidden_states, kwargs):
        return reason
    seq_idx = None if setting.packing is None else setting.packing.ids()
    return FORWARD.call(
        hidden_states, weight, bias=bias, seq_idx=seq_idx, activation=activation, math=setting.math
    )[0]


def _convolve_step(
    setting: Setting,
    hidden_states: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
) -> Tensor | str:
    if activation not in _ACTIVATIONS:
        return "with another activation"
    if reason := setting.reason_to_leave(hidden_states, {}):
        return reason
    return CHANNEL_FIRST_UPDATE.call(
        hidden_states, weight, bias=bias, state=conv_state, activation=activation, math=setting.math
    )[0]


def _delta_rule(
    setting: Setting,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None] | str:
    if reason := setting.reason_to_leave(value, kwargs):
        return reason
    tensors, packing = [query, key, value, g, beta], setting.packing
    in_place = output_final_state and setting.may_overwrite(initial_state)
    y, state = gated_delta_rule(
        *(tensors if packing is None else [packing.as_one_row(x) for x in tensors]),
        initial_state=kept_for_backward(initial_state),
        final_state=initial_state if in_place else output_final_state,
        cu_seqlens=None if packing is None else packing.offsets(),
        l2norm=use_qk_l2norm_in_kernel,
        math=setting.math,
    )
    return y if packing is None else y.view(value.shape), state


def _chunked_delta_rule(
    setting: Setting,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    chunk_size: int = 64,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None] | str:
    flags = (output_final_state, use_qk_l2norm_in_kernel)
    return _delta_rule(setting, query, key, value, g, beta, initial_state, *flags, **kwargs)


def _whole_layer(setting: Setting, projected: Tensor, *args: Any, **kwargs: Any) -> object:
    """Training tries this fused form first. Declining leads to the convolution and the scan."""
    return setting.reason_to_leave(projected, {}) or DECLINED


# A function comes after those that it calls.
KERNELS: dict[str, Callable[..., Any]] = {
    "causal_conv1d_fn": _convolve,
    "causal_conv1d_update": _convolve_step,
    "torch_chunk_gated_delta_rule": _chunked_delta_rule,
    "torch_recurrent_gated_delta_rule": _delta_rule,
    "chunk_kimi_delta_attention": _chunked_delta_rule,
    "recurrent_kimi_delta_attention": _delta_rule,
    "mamba_inner_fn": _whole_layer,
    "mamba_selective_scan": _mamba.selective_scan,
    "mamba_selective_state_update": _mamba.selective_state_update,
    "mamba2_split_conv1d_scan_combined": _whole_layer,
    "mamba2_chunk_scan": _mamba.mamba2_chunk_scan,
    "mamba2_selective_state_update": _mamba.selective_state_update,
    "mamba_scan_forward": _mamba.scan_forward,
    "mamba2_scan_forward": _mamba.mamba2_scan_forward,
}
# The hooks around a whole scan are counted as the function that they would have called: that of a
# prefill, or that of one token.
COUNTED_AS = {
    "mamba_scan_forward": ("mamba_selective_scan", "mamba_selective_state_update"),
    "mamba2_scan_forward": ("mamba2_chunk_scan", "mamba2_selective_state_update"),
}
SCANS = (
    "torch_chunk_gated_delta_rule",
    "chunk_kimi_delta_attention",
    "mamba_selective_scan",
    "mamba2_chunk_scan",
)
