"""`vllm.third_party.flash_linear_attention.ops`. A state is `[slots, HV, V, K]`."""

import itertools
from typing import Any

import torch
from torch import Tensor

import lastbit
from lastbit.compat.fla.ops.gated_delta_rule._scan import refuse
from lastbit.compat.vllm.causal_conv1d import NULL_BLOCK_ID


def _state_for_each_token(
    tensors: tuple[Tensor, ...],
    pool: Tensor,
    slots: Tensor | None,
    accepted: Tensor | None,
    **options: Any,
) -> tuple[Tensor, Tensor]:
    """Leaves the pool as it is, and returns the states as `[tokens, HV, V, K]`."""
    batch, length = tensors[0].shape[:2]
    offsets = options["cu_seqlens"]
    bounds = [length * row for row in range(batch + 1)] if offsets is None else offsets.tolist()
    spans = [*itertools.pairwise(bounds)]
    states = pool.new_zeros(batch * length, *pool.shape[1:])
    drafts = torch.full((len(spans), max([1, *[end - begin for begin, end in spans]])), -1)
    for index, (begin, end) in enumerate(spans):
        slot = index
        if slots is not None:
            row = slots[index].view(-1).tolist()
            column = 0 if accepted is None else int(accepted[index]) - 1
            if row[0] > NULL_BLOCK_ID and not 0 <= column < len(row):
                raise ValueError(f"num_accepted_tokens: expected 1 to {len(row)}, got {column + 1}")
            slot = row[column] if row[0] > NULL_BLOCK_ID else -1
        if slot >= 0 and begin < end:
            states[begin] = pool[slot]
            drafts[index, : end - begin] = torch.arange(begin, end)
    y, _ = lastbit.gated_delta_rule(
        *tensors, initial_state=states.mT, state_indices=drafts.to(pool.device), **options
    )
    return y, states


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    inplace_final_state: bool = True,
    cu_seqlens: Tensor | None = None,
    ssm_state_indices: Tensor | None = None,
    num_accepted_tokens: Tensor | None = None,
    use_qk_l2norm_in_kernel: bool = False,
) -> tuple[Tensor, Tensor]:
    """Decoding. Returns `y` and the pool, or without `inplace_final_state` each token's state."""
    if initial_state is None or initial_state.ndim != 4:
        got = None if initial_state is None else [*initial_state.shape]
        raise ValueError(f"gated_delta_rule: initial_state: expected [slots, HV, V, K], got {got}")
    if beta is not None and beta.ndim == 4:
        refuse(beta_for_each_value_channel=beta)
    tensors = (q, k, v, g, v.new_ones(v.shape[:-1]) if beta is None else beta)
    options: dict[str, Any] = {
        "scale": scale,
        "l2norm": use_qk_l2norm_in_kernel,
        "cu_seqlens": cu_seqlens,
    }
    slots, accepted = ssm_state_indices, num_accepted_tokens
    if not inplace_final_state:
        return _state_for_each_token(tensors, initial_state, slots, accepted, **options)
    if slots is not None:
        count = len(q) if cu_seqlens is None else len(cu_seqlens) - 1
        slots = slots[:count, None] if slots.ndim == 1 and accepted is not None else slots[:count]
        accepted = None if accepted is None else accepted[:count]
    pool = initial_state.mT
    options |= {"state_indices": slots, "num_accepted": accepted, "pad_slot": NULL_BLOCK_ID}
    y, _ = lastbit.gated_delta_rule(*tensors, initial_state=pool, final_state=pool, **options)
    return y, initial_state


def fused_sigmoid_gating_delta_rule_update(
    A_log: Tensor,
    a: Tensor,
    b: Tensor,
    dt_bias: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    beta: float = 1.0,
    threshold: float = 20.0,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    inplace_final_state: bool = True,
    cu_seqlens: Tensor | None = None,
    ssm_state_indices: Tensor | None = None,
    num_accepted_tokens: Tensor | None = None,
    use_qk_l2norm_in_kernel: bool = False,
    is_kda: bool = False,
    beta_scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """`gdn_gating`, and then `fused_recurrent_gated_delta_rule`."""
    per_head = v.shape[:3]
    shape = (*per_head, k.shape[-1]) if is_kda else per_head
    rates = A_log.reshape(-1).repeat_interleave(k.shape[-1]) if is_kda else A_log
    rows = a.reshape(per_head[0] * per_head[1], len(rates))
    g, _ = lastbit.gdn_gating(
        rows, rows, rates, dt_bias.reshape(-1), beta=beta, threshold=threshold
    )
    strength = lastbit.elementwise(b.reshape(per_head).float(), "sigmoid_fast") * beta_scale
    return fused_recurrent_gated_delta_rule(
        *(q, k, v, g.view(shape), strength, scale, initial_state, inplace_final_state, cu_seqlens),
        *(ssm_state_indices, num_accepted_tokens, use_qk_l2norm_in_kernel),
    )


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    chunk_offsets: Tensor | None = None,
    use_qk_l2norm_in_kernel: bool = False,
    core_attn_out: Tensor | None = None,
    checkpoint_state: Tensor | None = None,
    checkpoint_offsets: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """A prefill. `y` takes the front of `core_attn_out`, if given. Checkpoints are not served."""
    refuse(checkpoint_state=checkpoint_state, checkpoint_offsets=checkpoint_offsets)
    y, state = lastbit.gated_delta_rule(
        *(q, k, v, g, beta),
        initial_state=None if initial_state is None else initial_state.mT,
        final_state=bool(output_final_state),
        cu_seqlens=cu_seqlens,
        scale=scale,
        l2norm=use_qk_l2norm_in_kernel,
        out=None if core_attn_out is None else core_attn_out.view(-1)[: v.numel()].view(v.shape),
    )
    return y, None if state is None else state.mT.contiguous()
