"""`scaled_dot_product_attention` with the bits of transformers' eager Llama attention.

A row of the result depends on no other, so the queries go a few at a time, and the scores of all
never exist at once.
"""

import math

import torch
from torch import Tensor

import lastbit
from lastbit._torch.as_gpu.operands import require_float
from lastbit._torch.as_gpu.table import Note, Unknown, replaces

_SCORES_AT_ONCE = 1 << 22
_FEWEST_QUERIES = 16


def _check(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> None:
    label = "scaled_dot_product_attention"
    for name, tensor in (("query", query), ("key", key), ("value", value)):
        if tensor.dtype != query.dtype:
            raise RuntimeError(f"{label}: {name}: expected dtype {query.dtype}, got {tensor.dtype}")
        if tensor.ndim < 2:
            raise RuntimeError(f"{label}: {name}: expected at least 2 axes, got {tensor.ndim}")
    for name, got, expected, what in (
        ("key", key.shape[-1], query.shape[-1], "channels"),
        ("value", value.shape[-2], key.shape[-2], "tokens"),
    ):
        if got != expected:
            raise RuntimeError(f"{label}: {name}: expected {expected} {what}, got {got}")
    if mask is not None and mask.dtype not in (torch.bool, torch.float32, query.dtype):
        dtypes = f"bool, float32 or {query.dtype}"
        raise RuntimeError(f"{label}: attn_mask: expected dtype {dtypes}, got {mask.dtype}")


def _grouped(query: Tensor, key: Tensor, value: Tensor) -> tuple[int, Tensor, Tensor]:
    """How many neighbouring heads of `query` share a head of the returned `key` and `value`."""
    heads = query.shape[-3]
    for name, tensor in (("key", key), ("value", value)):
        if heads % tensor.shape[-3]:
            expected = f"expected a number of heads that divides {heads}, got {tensor.shape[-3]}"
            raise RuntimeError(f"scaled_dot_product_attention: {name}: {expected}")
    shared = math.lcm(key.shape[-3], value.shape[-3])
    key, value = (
        x if x.shape[-3] == shared else x.repeat_interleave(shared // x.shape[-3], -3)
        for x in (key, value)
    )
    return heads // shared, key, value


def _product(a: Tensor, b: Tensor, group: int) -> Tensor:
    """The heads of a group become more rows, so that their `b` is read once."""
    if group == 1:
        return lastbit.matmul(a, b)
    *batch, heads, rows, depth = a.shape
    y = lastbit.matmul(a.reshape(*batch, heads // group, group * rows, depth), b)
    return y.view(*y.shape[:-3], heads, rows, b.shape[-1])


def _weights(scores: Tensor, mask: Tensor | None, first_query: int | None) -> Tensor:
    """`first_query` is the place of the first row, if later keys are to be hidden from each."""
    dtype = scores.dtype
    lowest = torch.finfo(dtype).min
    if first_query is not None:
        latest = scores[..., first_query:]
        latest += scores.new_full(latest.shape[-2:], lowest).triu_(1)
    if mask is None:
        return lastbit.softmax(scores, out=scores)
    if mask.dtype == torch.bool:
        scores += scores.new_full((), lowest).masked_fill(mask, 0)
        return lastbit.softmax(scores, out=scores)
    # As in PyTorch, a query that may see nothing gets zeros.
    blind = mask.isneginf().all(-1, keepdim=True)
    return lastbit.softmax(scores + mask.expand(scores.shape), dtype=dtype).masked_fill_(blind, 0)


@replaces("scaled_dot_product_attention")
def attention(
    note: Note,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    require_float(query.dtype)
    if dropout_p:
        raise Unknown("with dropout")
    _check(query, key, value, attn_mask)
    note("the stock GPU fuses it, and agrees only with eager attention")
    group, key, value = _grouped(query, key, value) if enable_gqa else (1, key, value)
    scale = max(query.shape[-1], 1) ** -0.5 if scale is None else scale
    queries, keys = query.shape[-2], key.shape[-2]
    if attn_mask is not None:
        attn_mask = attn_mask.expand(*attn_mask.shape[:-2], queries, keys)
    heads = max(math.prod(query.shape[:-2]), math.prod(key.shape[:-2]))
    at_once = max(_SCORES_AT_ONCE // max(heads * keys, 1), _FEWEST_QUERIES)
    # Hidden keys get a weight of exactly 0, so they can be left out unless that would hide a NaN.
    trims = is_causal and attn_mask is None and queries > 64
    trims = trims and bool(key.isfinite().all() & value.isfinite().all())
    at_once = min(at_once, 64) if trims and query.is_cpu else at_once

    parts = []
    for first in range(0, max(queries, 1), at_once):
        rows = slice(first, first + at_once)
        seen = slice(0, first + at_once if trims else keys)
        scores = _product(query[..., rows, :], key[..., seen, :].mT, group).mul_(scale)
        mask = None if attn_mask is None else attn_mask[..., rows, :]
        weights = _weights(scores, mask, first if is_causal else None)
        parts.append(_product(weights, value[..., seen, :], group))
    return parts[0] if len(parts) == 1 else torch.cat(parts, -2)
