import math

import torch
from torch import Tensor

from lastbit._torch.formulas import Arguments, Results


def _floats(cache: Tensor) -> Tensor:
    if cache.dtype != torch.uint8:
        return cache
    blocks = cache.unflatten(-1, (-1, 34))
    scales = blocks[..., :2].contiguous().view(torch.float16)
    return (scales.float() * blocks[..., 2:].view(torch.int8)).flatten(-2)


def _listed(cache: Tensor, rows: Tensor | None) -> Tensor:
    if rows is None:
        return cache
    spare = torch.nn.functional.pad(cache, (0, 0, 1, 0))  # The row of hidden keys.
    return spare.take_along_dim((rows.long().clamp(min=-1) + 1)[:, None, :, None], dim=2)


def _hidden(a: Arguments, ahead: Tensor) -> Tensor:
    """`ahead[m, n]` is how far key n lies after query m."""
    hidden = ahead > 0 if a.causal else torch.zeros_like(ahead, dtype=torch.bool)
    if a.window is not None:
        hidden = hidden | (ahead.abs() >= a.window)
    if a.key_rows is not None:
        hidden = hidden | (a.key_rows < 0)[:, None, None]
    if a.mask is not None:
        hidden = hidden | (~a.mask if a.mask.dtype == torch.bool else a.mask == -math.inf)
    return hidden


def attention(a: Arguments) -> Results:
    heads, queries, depth = a.q.shape[1:]
    k, v = [
        _listed(_floats(cache), a.key_rows).repeat_interleave(heads // max(cache.shape[1], 1), 1)
        for cache in (a.k, a.v)
    ]
    positions = torch.arange(queries, device=k.device)[:, None] + a.offset
    ahead = torch.arange(k.shape[2], device=k.device) - positions
    hidden = _hidden(a, ahead)
    # A NaN in a key that no query sees must reach no gradient either.
    k, v = [x.masked_fill(hidden.all(-2)[..., None], 0) for x in (k, v)]

    x = a.q @ k.mT * (max(depth, 1) ** -0.5 if a.scale is None else a.scale)
    if a.soft_cap is not None:
        x = torch.tanh(x / a.soft_cap) * a.soft_cap
    slopes = 1 if a.slopes is None else a.slopes[:, None, None]
    if a.mask is not None and a.mask.dtype != torch.bool:
        x = x + slopes * a.mask.masked_fill(a.mask == -math.inf, 0)
    elif a.slopes is not None:
        x = x - slopes * ahead.abs()

    # Without sinks, only a query that sees no key has one, so that its weights are zeros.
    sees_none = hidden.all(-1, keepdim=True)
    sink = torch.where(sees_none, 0.0, -math.inf) if a.sinks is None else a.sinks[:, None, None]
    x = torch.cat([x.masked_fill(hidden, -math.inf), sink.expand(*x.shape[:-1], 1)], -1)
    return {"y": x.softmax(-1)[..., :-1] @ v, "logsumexp": x.logsumexp(-1)}
