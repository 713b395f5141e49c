"""Whole mixers for one cached token, where the calls around the kernels cost more than those do.

A step stands for a mixer's own `forward`, so it is used only where that has the very source for
which the step was written. Any other mixer reaches the same kernels through `_kernels`.
"""

import ast
import dataclasses
import functools
import hashlib
import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import lastbit
from lastbit._as_gpu import is_as_gpu
from lastbit._form import Form
from lastbit._types import Math
from lastbit.transformers._mamba import step_limits
from lastbit.transformers._setting import Setting

# The tensors keep the axes of length 1 that they have in the model.
_CONVOLVE = Form("causal_conv1d_update", "x state weight bias", axes={"weight": ("DIW", "WD")})
_GATING = Form("gdn_gating", axes=dict.fromkeys(("a", "b", "g", "beta_out"), ("RTH", "RH")))


def _convolve(math: Math, layer: Any, x: Tensor, state: Tensor) -> Tensor:
    conv = layer.conv1d
    inputs = (x, state, conv.weight, conv.bias)
    return _CONVOLVE.run(inputs, (None,), (layer.activation, None, math))[0]


def _scan(math: Math, state: Tensor, *tensors: Any, **limits: Any) -> Tensor:
    return lastbit.selective_scan(
        *tensors,
        softplus=True,
        log_rates=True,
        initial_state=state,
        final_state=state,
        math=math,
        **limits,
    )[0]


def _delta_rule(math: Math, state: Tensor, *tensors: Tensor) -> Tensor:
    return lastbit.gated_delta_rule(
        *tensors, initial_state=state, final_state=state, l2norm=True, math=math
    )[0]


def _mamba(math: Math, layer: Any, hidden: Tensor, conv_state: Tensor, state: Tensor) -> Tensor:
    x, gate = layer.in_proj(hidden).chunk(2, -1)
    x, size, dt_proj = _convolve(math, layer, x, conv_state), layer.ssm_state_size, layer.dt_proj
    dt, B, C = layer.x_proj(x).split_with_sizes((layer.time_step_rank, size, size), -1)
    dt = F.linear(dt, dt_proj.weight)
    return layer.out_proj(_scan(math, state, x, dt, layer.A_log, B, C, layer.D, gate, dt_proj.bias))


def _mamba2(math: Math, layer: Any, hidden: Tensor, conv_state: Tensor, state: Tensor) -> Tensor:
    batch, heads, _, size = state.shape
    width, keys = layer.intermediate_size, layer.n_groups * size
    gate, mixed, dt = layer.in_proj(hidden).split_with_sizes((width, layer.conv_dim, heads), -1)
    x, B, C = _convolve(math, layer, mixed, conv_state).split_with_sizes((width, keys, keys), -1)
    x, B, C = x.view(batch, 1, heads, -1), B.view(batch, 1, -1, size), C.view(batch, 1, -1, size)
    tensors = (x, dt, layer.A_log, B, C, layer.D, None, layer.dt_bias)
    y = _scan(math, state, *tensors, **step_limits(layer.time_step_limit))
    return layer.out_proj(layer.norm(y.view(batch, 1, width), gate).to(hidden.dtype))


def _delta_net(math: Math, layer: Any, hidden: Tensor, conv_state: Tensor, state: Tensor) -> Tensor:
    batch, heads, key_width, width = state.shape
    mixed, gate = layer.in_proj_qkv(hidden), layer.in_proj_z(hidden)
    gates = (layer.in_proj_a(hidden), layer.in_proj_b(hidden), layer.A_log, layer.dt_bias)
    g, beta = _GATING.run(gates, (None, None), (1.0, 20.0, math))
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
        if is_as_gpu() or hasattr(layer.conv1d, "_hf_hook") or layer.activation != "silu":
            return None
        conv_state = cache.get_conv_state(layer.layer_idx)
        y = self.compute(setting.math, layer, hidden_states, conv_state, state)
        cache.increase_count(layer.layer_idx, 0)
        return y


# By the digest of the source.
_STEPS = {
    "9cd726c55a4cb9cf": Step(_mamba, "mamba_selective_state_update"),
    "fad0a79766768c08": Step(_mamba2, "mamba2_selective_state_update"),
    "1183c07f77b4cb76": Step(_delta_net, "torch_recurrent_gated_delta_rule"),
    "d3e9d68b6b042441": Step(_kda, "recurrent_kimi_delta_attention"),
}


@functools.cache
def _digest(function: Callable[..., Any]) -> str:
    """Of its statements, without comments, or the brackets that versions of Python print apart."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError):  # No source is installed.
        return ""
    statements = "\n".join(map(ast.unparse, getattr(definition, "body", ())))
    return hashlib.sha256(re.sub(r"[()\s]", "", statements).encode()).hexdigest()[:16]


def find_step(forward: Callable[..., Any]) -> Step | None:
    return _STEPS.get(_digest(inspect.unwrap(forward)))
