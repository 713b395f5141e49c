"""`scaled_dot_product_attention`: float32 scores, a softmax, and a second product.

A row of the result depends on no other, so the queries go a few at a time through one buffer, and
the scores of all never exist at once.
"""

import math
from typing import Any

import torch
from torch import Tensor

from lastbit._functions import softmax
from lastbit._torch.as_gpu import long_sums
from lastbit._torch.as_gpu.operands import MAX_RANK, require_float
from lastbit._torch.as_gpu.rehearsal import rehearse
from lastbit._torch.as_gpu.table import Note, Unknown, replaces

_SCORES_AT_ONCE = 1 << 20
_FEWEST_QUERIES = 16
_OPERATOR = torch.ops.aten.scaled_dot_product_attention.default


def _on_two_tokens(operator: Any, *tensors: Any, **options: Any) -> Tensor:
    """Enough for PyTorch to check the call, and to show the order of its result's axes."""
    *operands, mask = tensors
    if mask is not None:
        mask = mask[(..., *[slice(2)] * min(mask.ndim, 2))]
    return operator(*[x[..., :2, :] for x in operands], mask, **options)


def _tokens(x: Tensor, first: int, last: int) -> Tensor:
    return x if last - first == x.shape[-2] else x[..., first:last, :]


def _grouped(query: Tensor, key: Tensor, value: Tensor) -> tuple[int, Tensor, Tensor]:
    """How many neighbouring heads of `query` share a head of the returned `key` and `value`."""
    shared = math.lcm(key.shape[-3], value.shape[-3])
    key, value = (
        x if x.shape[-3] == shared else x.repeat_interleave(shared // x.shape[-3], -3)
        for x in (key, value)
    )
    return query.shape[-3] // shared, key, value


def _product(a: Tensor, b: Tensor, group: int, y: Tensor) -> Tensor:
    """Into a contiguous `y`. The heads of a group become more rows, so that `b` is read once."""
    *batch, rows, columns = y.shape
    if a.shape[:-1] != y.shape[:-1]:
        a = a.expand(*batch, rows, a.shape[-1])
    if group > 1:
        batch[-1], rows = batch[-1] // group, rows * group
    if len(batch) > MAX_RANK - 3:
        b, batch = b.expand(*batch, *b.shape[-2:]).flatten(0, -3), [math.prod(batch)]
    long_sums.product_into(y.view(*batch, rows, columns), a.reshape(*batch, rows, a.shape[-1]), b)
    return y


def _hide(scores: Tensor, mask: Tensor | None, first_query: int | None) -> Tensor | None:
    """`first_query` is the first row's place, if later keys are hidden. Returns the blind rows."""
    if mask is not None and mask.dtype == torch.bool:
        scores.masked_fill_(~mask, -math.inf)
    elif mask is not None:
        scores += mask
    if first_query is not None and first_query + 1 < scores.shape[-1]:
        latest = scores[..., first_query:]
        latest.masked_fill_(
            scores.new_ones(latest.shape[-2:], dtype=torch.bool).triu_(1), -math.inf
        )
    return None if mask is None else scores.amax(-1, keepdim=True).isneginf()


def _weighted(scores: Tensor, value: Tensor, group: int) -> Tensor:
    rows = scores.view(-1, scores.shape[-1])
    softmax(rows, out=rows)
    y = scores.new_empty(*scores.shape[:-1], value.shape[-1])
    if value.dtype == torch.float32:
        return _product(scores, value, group, y)
    # The largest weight becomes 1, so that many small ones lose nothing more in 16 bits.
    largest = scores.amax(-1, keepdim=True)
    return _product(scores.div_(largest).to(value.dtype), value, group, y).mul_(largest)


@replaces("scaled_dot_product_attention", rehearsal=None)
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
    queries, keys = query.shape[-2], key.shape[-2]
    if value.shape[-2] != keys:
        got = f"expected {keys} tokens, got {value.shape[-2]}"
        raise RuntimeError(f"scaled_dot_product_attention: value: {got}")
    backends = torch.backends.cuda.flash_sdp_enabled(), torch.backends.cuda.math_sdp_enabled()
    options = {"is_causal": is_causal, "enable_gqa": enable_gqa}
    [(small, strides, _)] = rehearse(
        _on_two_tokens, _OPERATOR, (query, key, value, attn_mask), options, backends
    )
    order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    note("the stock GPU fuses it, and agrees only with eager attention")
    group, key, value = _grouped(query, key, value) if enable_gqa else (1, key, value)
    batch = small[:-2]
    shape = (*batch, queries, value.shape[-1])
    y = torch.empty_permuted(shape, order, dtype=query.dtype, device=query.device)
    if y.numel() == 0 or keys == 0:
        return y.zero_()
    scale = max(query.shape[-1], 1) ** -0.5 if scale is None else scale
    if attn_mask is not None:
        attn_mask = attn_mask.expand(*attn_mask.shape[:-2], queries, keys)
    heads = math.prod(batch)
    at_once = min(max(_SCORES_AT_ONCE // (heads * keys), _FEWEST_QUERIES), queries)
    # Hidden keys get a weight of exactly 0, so they can be left out unless that would hide a NaN.
    trims = is_causal and queries > 64 and all(end.isfinite() for end in value.aminmax())
    at_once = min(at_once, 64) if trims and query.is_cpu else at_once

    buffer = query.new_empty(heads * at_once * keys, dtype=torch.float32)
    for first in range(0, queries, at_once):
        last = min(first + at_once, queries)
        seen = min(last, keys) if trims else keys
        q, k, v = _tokens(query, first, last), _tokens(key, 0, seen), _tokens(value, 0, seen)
        scores = buffer.resize_(*batch, last - first, seen)
        _product(q, k.mT, group, scores).mul_(scale)
        mask = None if attn_mask is None else attn_mask[..., first:last, :seen]
        blind = _hide(scores, mask, first if is_causal else None)
        part = _weighted(scores, v, group)
        _tokens(y, first, last).copy_(part if blind is None else part.masked_fill_(blind, 0))
    return y
