"""`vllm.third_party.flash_linear_attention.ops`. A state is `[slots, HV, V, K]`."""

from typing import Any

import torch
from torch import Tensor

from lastbit._ops.elementwise import elementwise
from lastbit._ops.gated_delta_rule import gated_delta_rule
from lastbit._ops.gdn_gating import gdn_gating
from lastbit.compat._options import refuse
from lastbit.compat.vllm._batches import NULL_BLOCK_ID, with_spare_tokens


def _state_for_each_token(
    tensors: tuple[Tensor, ...], pool: Tensor, starts: Tensor, most: int | None, **options: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Leaves the pool as it is. A sequence of at most `most` tokens begins in its slot of `starts`.

    Returns `y`, the states as `[tokens + 1, HV, V, K]`, and each sequence's rows of those, or -1.
    The last row takes the writes of padding, so that no shape depends on an index.
    """
    batch, length = tensors[0].shape[:2]
    offsets = options["cu_seqlens"]
    if offsets is None:
        offsets = torch.arange(batch + 1, device=pool.device) * length
    lengths = offsets.diff() * (starts >= 0)
    most = max([1, *lengths.tolist()]) if most is None else most
    columns = torch.arange(most, device=pool.device)
    rows = torch.where(columns < lengths[:, None], offsets[:-1, None] + columns, -1)
    states = pool.new_zeros(batch * length + 1, *pool.shape[1:])
    states[rows[:, 0]] = pool[starts.clamp(min=0)]
    y, _ = gated_delta_rule(*tensors, initial_state=states.mT, state_indices=rows, **options)
    return y, states, rows


def _first_slots(slots: Tensor, accepted: Tensor | None, count: int) -> Tensor:
    """Where each row of `slots` begins, among `count`, or -1 for padding."""
    starts = slots[:, 0]
    if accepted is not None:
        most = slots.shape[1]
        if slots.is_cpu and ((accepted > most) & (slots > NULL_BLOCK_ID).any(1)).any():
            got = int(accepted.max())
            raise ValueError(f"gated_delta_rule: num_accepted: expected 1 to {most}, got {got}")
        starts = slots.gather(1, accepted.clamp(1, most).long()[:, None] - 1)[:, 0]
    if slots.is_cpu and (slots >= count).any():
        got = int(slots.max())
        raise ValueError(
            f"gated_delta_rule: state_indices: expected slots below {count}, got {got}"
        )
    return starts.masked_fill((starts <= NULL_BLOCK_ID) | (starts >= count), -1)


def _may_have_gaps(slots: Tensor) -> bool:
    """Whether a row has both slots and padding, which the library reads otherwise than vLLM."""
    if slots.ndim == 1 or slots.shape[1] == 1:
        return False
    return not slots.is_cpu or bool((slots > NULL_BLOCK_ID).diff().any())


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
    enable_pdl: bool = False,
) -> tuple[Tensor, Tensor]:
    """Decoding. Returns `y` and the pool, or without `inplace_final_state` each token's state.

    `enable_pdl` only schedules vLLM's kernel, and changes nothing.
    """
    if initial_state is None or initial_state.ndim != 4:
        got = None if initial_state is None else [*initial_state.shape]
        raise ValueError(f"gated_delta_rule: initial_state: expected [slots, HV, V, K], got {got}")
    if beta is not None and beta.ndim == 4:
        refuse("gated_delta_rule", beta_for_each_value_channel=beta)
    tensors = (q, k, v, g, v.new_ones(v.shape[:-1]) if beta is None else beta)
    pool, slots = initial_state, ssm_state_indices
    count = len(q) if cu_seqlens is None else len(cu_seqlens) - 1
    accepted = (
        None if num_accepted_tokens is None or slots is None else num_accepted_tokens.clamp(min=1)
    )
    own = torch.arange(count, device=pool.device) if slots is None else slots
    offsets, own, accepted = with_spare_tokens(q.shape[1], count, cu_seqlens, own, accepted)
    options: dict[str, Any] = {
        "scale": scale,
        "l2norm": use_qk_l2norm_in_kernel,
        "cu_seqlens": offsets,
    }
    table = own[:, None] if own.ndim == 1 else own
    if inplace_final_state and not _may_have_gaps(own):
        options |= {"state_indices": own if accepted is None else table, "num_accepted": accepted}
        options["pad_slot"] = None if slots is None else NULL_BLOCK_ID
        return gated_delta_rule(*tensors, initial_state=pool.mT, **options)[0], pool
    starts = own if slots is None else _first_slots(table, accepted, len(pool))
    most = table.shape[1] if inplace_final_state else None
    y, states, rows = _state_for_each_token(tensors, pool, starts, most, **options)
    if not inplace_final_state:
        return y, states[:-1]
    # A state without a slot is dropped: the padding slot gets its own contents again.
    is_kept = (rows >= 0) & (table > NULL_BLOCK_ID) & (table < len(pool))
    states[-1] = pool[NULL_BLOCK_ID]
    pool[table.masked_fill(~is_kept, NULL_BLOCK_ID)] = states[rows.masked_fill(~is_kept, -1)]
    return y, pool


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
    enable_pdl: bool = False,
) -> tuple[Tensor, Tensor]:
    """`gdn_gating`, and then `fused_recurrent_gated_delta_rule`."""
    per_head = v.shape[:3]
    shape = (*per_head, k.shape[-1]) if is_kda else per_head
    rates = A_log.reshape(-1).repeat_interleave(k.shape[-1]) if is_kda else A_log
    rows = a.reshape(per_head[0] * per_head[1], len(rates))
    g, _ = gdn_gating(rows, rows, rates, dt_bias.reshape(-1), beta=beta, threshold=threshold)
    strength = elementwise(b.reshape(per_head).float(), "sigmoid_fast") * beta_scale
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
    refuse(
        "gated_delta_rule", checkpoint_state=checkpoint_state, checkpoint_offsets=checkpoint_offsets
    )
    y = (
        v.new_empty(v.shape)
        if core_attn_out is None
        else core_attn_out.view(-1)[: v.numel()].view(v.shape)
    )
    used = slice(None if cu_seqlens is None or len(cu_seqlens) == 0 else int(cu_seqlens[-1]))
    _, state = gated_delta_rule(
        *(x[:, used] for x in (q, k, v, g, beta)),
        initial_state=None if initial_state is None else initial_state.mT,
        final_state=bool(output_final_state),
        cu_seqlens=cu_seqlens,
        scale=scale,
        l2norm=use_qk_l2norm_in_kernel,
        out=y[:, used],
    )
    if used.stop is not None:
        y[:, used.stop :] = 0
    return y, None if state is None else state.mT.contiguous()
