"""The scans of the Mamba and Mamba-2 modeling files, as kernels in the sense of `_kernels`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lastbit._ops import selective_scan as scans
from lastbit.transformers._setting import Setting, kept_for_backward

Tokens = Sequence[Any]
"""`x`, `dt`, `B`, `C` and `z`, which may be None. Each begins with the axes [B, T]."""


def step_limits(dt_limit: Sequence[float] | None) -> dict[str, Any]:
    if dt_limit is None:
        return {}
    return {"dt_min": dt_limit[0], "dt_max": None if dt_limit[1] == math.inf else dt_limit[1]}


def _scan(
    setting: Setting, tokens: Tokens, initial: Tensor | None, final: Any, **options: Any
) -> tuple[Tensor, Any]:
    shape, packing = tokens[0].shape, setting.packing
    if packing is not None:
        tokens = [None if t is None else packing.as_one_row(t) for t in tokens]
        options["cu_seqlens"] = packing.offsets()
    x, dt, B, C, z = tokens
    initial = initial if final is initial else kept_for_backward(initial)
    y, state = scans.selective_scan(
        x, dt, B=B, C=C, z=z, initial_state=initial, final_state=final, math=setting.math, **options
    )
    return y if packing is None else y.view(shape), state


def _scan_with_cache(
    setting: Setting, module: Any, cache: Any, tokens: Tokens, **options: Any
) -> Tensor:
    options.update(A=module.A_log, D=module.D, log_rates=True, softplus=True)
    if cache is None:
        return _scan(setting, tokens, None, False, **options)[0]
    index, length = module.layer_idx, tokens[0].shape[1]
    state = cache.get_recurrent_state(index, state_idx=0)
    setting.is_step = state is not None and length == 1
    # A cache that can be rolled back wants the state after each of the last tokens.
    kept = 0 if setting.is_step else min(cache.get_recurrent_states_to_keep(index), length)
    if kept == 0:
        y, state = _scan(
            setting, tokens, state, state if setting.may_overwrite(state) else True, **options
        )
        cache.update_recurrent_state(state, index)
        return y
    outputs, states, begin = [], [], 0
    for end in range(max(length - kept, 1), length + 1):
        part = [None if t is None else t[:, begin:end] for t in tokens]
        y, state = _scan(setting, part, state, True, **options)
        outputs.append(y)
        states.append(state)
        begin = end
    cache.update_recurrent_state(states, index)
    return torch.cat(outputs, dim=1)


def scan_forward(
    setting: Setting,
    module: Any,
    hidden_states: Tensor,
    time_step: Tensor,
    B: Tensor,
    C: Tensor,
    gate: Tensor,
    cache: Any,
    **kwargs: Any,
) -> Tensor | str:
    if reason := setting.reason_to_leave(hidden_states, kwargs):
        return reason
    tokens = (hidden_states.mT, time_step.mT, B, C, gate.mT)
    return _scan_with_cache(setting, module, cache, tokens, dt_bias=module.dt_proj.bias).mT


def mamba2_scan_forward(
    setting: Setting,
    module: Any,
    hidden_states: Tensor,
    B: Tensor,
    C: Tensor,
    dt: Tensor,
    cache: Any,
    **kwargs: Any,
) -> Tensor | str:
    if reason := setting.reason_to_leave(hidden_states, kwargs):
        return reason
    shape = hidden_states.shape
    keys = (*shape[:2], module.n_groups, module.ssm_state_size)
    x = hidden_states.view(*shape[:2], module.num_heads, module.head_dim)
    tokens = (x, dt, B.view(keys), C.view(keys), None)
    limits = step_limits(module.time_step_limit)
    return _scan_with_cache(setting, module, cache, tokens, dt_bias=module.dt_bias, **limits).view(
        shape
    )


def selective_scan(
    setting: Setting,
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
    use_mambapy: bool = False,
    use_associative_scan: bool = False,
    **kwargs: Any,
) -> Tensor | tuple[Tensor, Tensor] | str:
    if reason := setting.reason_to_leave(hidden_states, kwargs):
        return reason
    # The stock function takes no state, and so forgets what the cache has seen.
    state = setting.cached_state()
    if state is not None and state.ndim == 4:  # Zamba scans its heads in turn.
        state = state[:, setting.scans]
    setting.scans += 1
    tokens = [None if t is None else t.mT for t in (hidden_states, dt, B, C, z)]
    options = {"A": A, "D": D, "dt_bias": delta_bias, "softplus": delta_softplus}
    y, state = _scan(setting, tokens, state, bool(return_last_state), **options)
    return (y.mT, state) if return_last_state else y.mT


def mamba2_chunk_scan(
    setting: Setting,
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    **kwargs: Any,
) -> Tensor | tuple[Tensor, Tensor] | str:
    if reason := setting.reason_to_leave(hidden_states, kwargs):
        return reason
    options = {"A": A, "D": D, "dt_bias": dt_bias, "softplus": dt_softplus} | step_limits(dt_limit)
    tokens = (hidden_states, dt, B, C, None)
    y, state = _scan(setting, tokens, initial_states, bool(return_final_states), **options)
    return (y, state) if return_final_states else y


def selective_state_update(
    setting: Setting,
    state: Tensor,
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    z: Tensor | None = None,
    **kwargs: Any,
) -> Tensor | str:
    """Of either Mamba. The layer's limits on the step apply here as they do in its prefill."""
    if reason := setting.reason_to_leave(hidden_states, kwargs):
        return reason
    # Mamba-2's prefill rounds before its gate, and a step has the same bits.
    outer_gate, z = (z, None) if hidden_states.ndim == 3 else (None, z)
    tokens = [None if t is None else t[:, None] for t in (hidden_states, dt, B, C, z)]
    options = {"A": A, "D": D, "dt_bias": dt_bias, "softplus": dt_softplus}
    options |= step_limits(getattr(setting.layer, "time_step_limit", None))
    y = _scan(setting, tokens, state, state, **options)[0][:, 0]
    return y if outer_gate is None else y * torch.nn.functional.silu(outer_gate)
