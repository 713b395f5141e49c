"""Flash attention as usually written in Triton: the kernel that the order `triton` follows."""

# mypy: ignore-errors

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["group", "queries", "keys"])
def _kernel(
    q_rows,
    k_rows,
    v_rows,
    y_rows,
    scale,
    group,
    queries,
    keys,
    depth: tl.constexpr,
    causal: tl.constexpr,
    height: tl.constexpr,
    block: tl.constexpr,
):
    head = tl.program_id(1)
    m = tl.program_id(0) * height + tl.arange(0, height)[:, None]
    d = tl.arange(0, depth)[None, :]
    own = (head * queries + m) * depth + d
    q = tl.load(q_rows + own, m < queries, 0.0)
    top = tl.full([height], float("-inf"), tl.float32)
    total = tl.zeros([height], tl.float32)
    sums = tl.zeros([height, depth], tl.float32)
    log2_scale = scale * 1.4426950408889634
    for first in range(0, keys, block):
        n = first + tl.arange(0, block)
        cached = (head // group * keys + n[:, None]) * depth + d
        x = tl.dot(q, tl.trans(tl.load(k_rows + cached, n[:, None] < keys, 0.0))) * log2_scale
        seen = n[None, :] < keys
        if causal:
            seen = seen & (n[None, :] <= m)
        x = tl.where(seen, x, float("-inf"))
        new_top = tl.maximum(top, tl.max(x, 1))
        alpha = tl.exp2(top - new_top)
        p = tl.exp2(x - new_top[:, None])
        total = total * alpha + tl.sum(p, 1)
        v = tl.load(v_rows + cached, n[:, None] < keys, 0.0)
        sums = tl.dot(p.to(v.dtype), v, sums * alpha[:, None])
        top = new_top
    tl.store(y_rows + own, (sums / total[:, None]).to(q.dtype), m < queries)


def attention(q, k, v, causal, scale, tile):
    """For dense operands of one width, a power of two. `tile` is (queries, keys, warps)."""
    (batch, heads, queries, depth), (height, block, warps) = q.shape, tile
    y = torch.empty_like(q)
    sizes = heads // k.shape[1], queries, k.shape[2], depth
    launch = _kernel[triton.cdiv(queries, height), batch * heads]
    launch(
        q,
        k,
        v,
        y,
        scale or depth**-0.5,
        *sizes,
        causal,
        height,
        block,
        num_warps=warps,
        num_stages=2,
    )
    return y
