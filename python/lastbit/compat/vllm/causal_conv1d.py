"""`vllm.model_executor.layers.mamba.ops.causal_conv1d`.

A state is `[slots, D, S]`, with the last W - 1 inputs at its front and the drafts after them.
"""

from typing import Any

import torch
from torch import Tensor

from lastbit._ops.causal_conv1d import causal_conv1d
from lastbit.compat import _strides
from lastbit.compat.vllm._batches import NULL_BLOCK_ID, with_spare_tokens

PAD_SLOT_ID = -1


def _convolve(
    x: Tensor, weight: Tensor, pool: Tensor, slots: Tensor | None, **options: Any
) -> Tensor:
    """`x[B, T, D]`, which is rounded to the state's dtype first, as in vLLM."""
    if weight.ndim != 2 or pool.ndim != 3:
        got = f"{[*weight.shape]} and {[*pool.shape]}"
        raise ValueError(
            f"causal_conv1d: weight and state: expected [D, W] and [slots, D, S], got {got}"
        )
    offsets = options["cu_seqlens"]
    count = len(x) if offsets is None else len(offsets) - 1
    if slots is None:
        slots, options["pad_slot"] = torch.arange(count, device=x.device), None
    names = ("cu_seqlens", "has_initial_state", "num_accepted")
    *fitted, slots = with_spare_tokens(x.shape[1], count, *map(options.get, names), slots)
    options.update(zip(names, fitted, strict=True))
    if options["num_accepted"] is None:
        pool = pool[..., : weight.shape[1] - 1]
    y, _ = causal_conv1d(
        x.to(pool.dtype), weight.T, initial_state=pool, state_indices=slots, **options
    )
    return y.to(x.dtype)


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    conv_states: Tensor,
    query_start_loc: Tensor,
    cache_indices: Tensor | None = None,
    has_initial_state: Tensor | None = None,
    activation: str | None = "silu",
    pad_slot_id: int = PAD_SLOT_ID,
    null_block_id: int | None = NULL_BLOCK_ID,
    metadata: object = None,
    validate_data: bool = False,
) -> Tensor:
    """A prefill of packed sequences, `x[D, T]`. Without `has_initial_state` all start fresh."""
    if x.ndim != 2:
        raise ValueError(f"causal_conv1d_fn: x: expected shape [D, T], got {[*x.shape]}")
    if cache_indices is not None and pad_slot_id is not None and pad_slot_id >= 0:
        cache_indices = cache_indices.masked_fill(cache_indices == pad_slot_id, -1)
    if has_initial_state is None:
        has_initial_state = torch.zeros_like(query_start_loc[1:])
    y = _convolve(
        *(x.T[None], weight, conv_states, cache_indices),
        bias=bias,
        cu_seqlens=query_start_loc,
        has_initial_state=has_initial_state,
        pad_slot=null_block_id,
        activation=_activation(activation),
    )
    return _strides.like(y[0].T, x)


def _activation(activation: bool | str | None) -> str | None:
    return ("silu" if activation else None) if isinstance(activation, bool) else activation


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: bool | str | None = None,
    conv_state_indices: Tensor | None = None,
    num_accepted_tokens: Tensor | None = None,
    query_start_loc: Tensor | None = None,
    max_query_len: int = -1,
    null_block_id: int | None = NULL_BLOCK_ID,
    validate_data: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Decoding of `x[B, D]`, `x[B, D, T]`, or with `query_start_loc` of `x[tokens, D]`.

    As in vLLM the result overwrites `x`, unless `out` is given or the state has another dtype.
    """
    if x.ndim not in ((2, 3) if query_start_loc is None else (2,)):
        expected = "[B, D], [B, D, T], or with query_start_loc [tokens, D]"
        raise ValueError(f"causal_conv1d_update: x: expected shape {expected}, got {[*x.shape]}")
    if out is not None and (out.shape, out.dtype, out.device) != (x.shape, x.dtype, x.device):
        got = f"{out.dtype} {[*out.shape]} on {out.device}"
        raise ValueError(f"causal_conv1d_update: out: expected a tensor like x, got {got}")
    added_axis = 1 if query_start_loc is None else 0
    y = _convolve(
        *(x.mT if x.ndim == 3 else x.unsqueeze(added_axis), weight, conv_state, conv_state_indices),
        bias=bias,
        cu_seqlens=query_start_loc,
        num_accepted=None if num_accepted_tokens is None else num_accepted_tokens.clamp(min=1),
        pad_slot=null_block_id,
        activation=_activation(activation),
    )
    y = y.mT if x.ndim == 3 else y.squeeze(added_axis)
    if out is None and x.dtype != conv_state.dtype:
        return y
    return (x if out is None else out).copy_(y)
