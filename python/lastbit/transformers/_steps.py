"""Whole mixers for one cached token, where the calls around the kernels cost more than those do.

A step stands for a mixer's own `forward`, so it is used only where that has the very source for
which the step was written. Any other mixer reaches the same kernels through `_kernels`.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lastbit._as_gpu import is_as_gpu
from lastbit._ops import _forms
from lastbit._ops.gated_delta_rule import gated_delta_rule
from lastbit._ops.selective_scan import selective_scan
from lastbit._types import Math
from lastbit.transformers import _sources
from lastbit.transformers._mamba import step_limits
from lastbit.transformers._setting import Setting

# The tensors keep the axes of length 1 that they have in the model.
_CONVOLVE = _forms.CausalConv1dUpdate({"weight": ("DIW", "WD")})
_GATING = _forms.GdnGating(dict.fromkeys(("a", "b", "g", "beta_out"), ("RTH", "RH")))


def _convolve(math: Math, layer: Any, x: Tensor, state: Tensor) -> Tensor:
    conv = layer.conv1d
    return _CONVOLVE.call(
        x, conv.weight, bias=conv.bias, state=state, activation="silu", math=math
    )[0]


def _scan(math: Math, state: Tensor, *tensors: Any, **options: Any) -> Tensor:
    return selective_scan(
        *tensors,
        softplus=True,
        log_rates=True,
        initial_state=state,
        final_state=state,
        math=math,
        **options,
    )[0]


def _delta_rule(math: Math, state: Tensor, *tensors: Tensor) -> Tensor:
    return gated_delta_rule(
        *tensors, initial_state=state, final_state=state, l2norm=True, math=math
    )[0]


def _mamba(math: Math, layer: Any, hidden: Tensor, conv_state: Tensor, state: Tensor) -> Tensor:
    x, gate = layer.in_proj(hidden).chunk(2, -1)
    x, size, dt_proj = _convolve(math, layer, x, conv_state), layer.ssm_state_size, layer.dt_proj
    dt, B, C = layer.x_proj(x).split_with_sizes((layer.time_step_rank, size, size), -1)
    dt = F.linear(dt, dt_proj.weight)
    y = _scan(math, state, x, dt, layer.A_log, B, C, D=layer.D, z=gate, dt_bias=dt_proj.bias)
    return layer.out_proj(y.to(hidden.dtype))


def _mamba2(math: Math, layer: Any, hidden: Tensor, conv_state: Tensor, state: Tensor) -> Tensor:
    batch, heads, _, size = state.shape
    width, keys = layer.intermediate_size, layer.n_groups * size
    gate, mixed, dt = layer.in_proj(hidden).split_with_sizes((width, layer.conv_dim, heads), -1)
    x, B, C = _convolve(math, layer, mixed, conv_state).split_with_sizes((width, keys, keys), -1)
    x, B, C = x.view(batch, 1, heads, -1), B.view(batch, 1, -1, size), C.view(batch, 1, -1, size)
    limits = step_limits(layer.time_step_limit)
    y = _scan(math, state, x, dt, layer.A_log, B, C, D=layer.D, dt_bias=layer.dt_bias, **limits)
    return layer.out_proj(layer.norm(y.view(batch, 1, width), gate).to(hidden.dtype))


def _delta_net(math: Math, layer: Any, hidden: Tensor, conv_state: Tensor, state: Tensor) -> Tensor:
    batch, heads, key_width, width = state.shape
    mixed, gate = layer.in_proj_qkv(hidden), layer.in_proj_z(hidden)
    b, a = layer.in_proj_b(hidden), layer.in_proj_a(hidden)
    g, beta = _GATING.call(a, b, layer.A_log, layer.dt_bias, math=math)
    sizes = (layer.key_dim, layer.key_dim, layer.value_dim)
    q, k, v = _convolve(math, layer, mixed, conv_state).split_with_sizes(sizes, -1)
    q, k = q.view(batch, 1, -1, key_width), k.view(batch, 1, -1, key_width)
    y = _delta_rule(math, state, q, k, v.view(batch, 1, heads, width), g, beta)
    return layer.out_proj(layer.norm(y.view(-1, width), gate.reshape(-1, width)).view(batch, 1, -1))


def _kda(math: Math, layer: Any, hidden: Tensor, conv_state: Tensor, state: Tensor) -> Tensor:
    batch, heads, _, width = state.shape
    mixed = torch.cat([layer.q_proj(hidden), layer.k_proj(hidden), layer.v_proj(hidden)], -1)
    gate = layer.g_b_proj(layer.g_a_proj(hidden)).view(batch, 1, heads, width)
    g, beta = layer.forget_gate(hidden), layer.b_proj(hidden).sigmoid()
    q, k, v = _convolve(math, layer, mixed, conv_state).view(batch, 1, 3, heads, width).unbind(2)
    y = _delta_rule(math, state, q, k, v, g, beta)
    return layer.o_proj(layer.o_norm(y, gate).view(batch, 1, -1))


@dataclasses.dataclass(frozen=True)
class Step:
    compute: Callable[..., Tensor]
    scan: str  # The stock function that it is counted as.

    def run(
        self,
        setting: Setting,
        hidden_states: Tensor,
        cache: Any = None,
        attention_mask: Any = None,
        **kwargs: Any,
    ) -> Tensor | None:
        """None, having changed nothing, unless the call is a plain step."""
        if hidden_states.shape[1] != 1 or cache is None or attention_mask is not None:
            return None
        layer = setting.layer
        state = cache.get_recurrent_state(layer.layer_idx)
        if not setting.may_overwrite(state) or setting.reason_to_leave(hidden_states, kwargs):
            return None
        # Under as_gpu a step must have a prefill's bits. A hook loads offloaded weights.
        is_offloaded = "_hf_hook" in vars(layer.conv1d) or "_hf_hook" in vars(layer)
        if is_as_gpu() or is_offloaded or layer.activation != "silu":
            return None
        conv_state = cache.get_conv_state(layer.layer_idx)
        y = self.compute(setting.math, layer, hidden_states, conv_state, state)
        cache.increase_count(layer.layer_idx, 0)
        setting.note("causal_conv1d_update")
        setting.note(self.scan)
        return y


# By the digest of the source.
_STEPS = {
    "9cd726c55a4cb9cf": Step(_mamba, "mamba_selective_state_update"),
    "fad0a79766768c08": Step(_mamba2, "mamba2_selective_state_update"),
    "1183c07f77b4cb76": Step(_delta_net, "torch_recurrent_gated_delta_rule"),
    "d3e9d68b6b042441": Step(_kda, "recurrent_kimi_delta_attention"),
}
# Of the other functions that those call. The ones that have kernels are tried instead.
_HELPERS = {
    "causal_conv1d_forward": "ee69eefe8e62e17b",
    "apply_mask_to_padding_states": "41647b606671ca63",
}


def find_step(digest: str, helpers: dict[str, Any]) -> Step | None:
    step = _STEPS.get(digest)
    is_known = step is not None and all(
        _sources.digest(_sources.plain(helpers.get(name))) == known
        for name, known in _HELPERS.items()
    )
    return step if is_known else None
