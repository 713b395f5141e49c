# mypy: ignore-errors
"""Triton kernels as their authors write them. Each is mutated alone, so none calls another.

An argument without an annotation is a pointer or a number, whose type Triton takes from the call.
"""

import triton
import triton.language as tl


@triton.jit
def layer_norm(X, Weight, Bias, Y, width, eps, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    inside = lanes < width
    x = tl.load(X + row * width + lanes, mask=inside, other=0.0).to(tl.float32)
    mean = tl.sum(x, 0) / width
    centred = tl.where(lanes < width, x - mean, 0.0)
    variance = tl.sum(centred * centred, 0) / width
    rstd = tl.rsqrt(variance + eps)
    weight = tl.load(Weight + lanes, mask=inside).to(tl.float32)
    bias = tl.load(Bias + lanes, mask=inside).to(tl.float32)
    y = centred * rstd * weight + bias
    tl.store(Y + row * width + lanes, y.to(Y.dtype.element_ty), mask=inside)


@triton.jit
def softmax(X, Y, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    top = -float("inf")
    total = 0.0
    for first in range(0, width, BLOCK):
        lanes = first + tl.arange(0, BLOCK)
        x = tl.load(X + row * width + lanes, mask=lanes < width, other=-float("inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(x, 0))
        total = total * tl.exp(top - new_top)
        total += tl.sum(tl.exp(x - new_top), 0)
        top = new_top
    for first in range(0, width, BLOCK):
        lanes = first + tl.arange(0, BLOCK)
        inside = lanes < width
        x = tl.load(X + row * width + lanes, mask=inside).to(tl.float32)
        y = tl.exp2((x - top) * 1.4426950408889634) / total
        tl.store(Y + row * width + lanes, y.to(Y.dtype.element_ty), mask=inside)


@triton.jit
def matmul(A, B, Bias, Y, height, depth, width, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for first in range(0, depth, BLOCK):
        terms = first + tl.arange(0, BLOCK)
        inside = terms < depth
        a = tl.load(A + rows * depth + terms[None, :], (rows < height) & inside[None, :], 0.0)
        b = tl.load(B + terms[:, None] * width + columns, inside[:, None] & (columns < width), 0.0)
        total += tl.dot(a, b, input_precision="ieee")
    bias = tl.load(Bias + columns, mask=columns < width).to(tl.float32)
    y = total + bias
    tl.store(
        Y + rows * width + columns, y.to(Y.dtype.element_ty), (rows < height) & (columns < width)
    )


@triton.jit
def attention(
    Q, K, V, Y, queries, keys, group, offset, scale, D: tl.constexpr, BLOCK: tl.constexpr
):
    head, channels = tl.program_id(1), tl.arange(0, D)[None, :]
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    q = tl.load(Q + (head * queries + rows) * D + channels, rows < queries, 0.0)
    top = tl.full((BLOCK,), -float("inf"), tl.float32)
    total = tl.zeros((BLOCK,), tl.float32)
    y = tl.zeros((BLOCK, D), tl.float32)
    for first in range(0, keys, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        inside = columns[:, None] < keys
        k = tl.load(K + (head // group * keys + columns[:, None]) * D + channels, inside, 0.0)
        v = tl.load(V + (head // group * keys + columns[:, None]) * D + channels, inside, 0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * (scale * 1.4426950408889634)
        scores = tl.where(columns[None, :] <= rows + offset, scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights = tl.exp2(scores - new_top[:, None])
        shrink = tl.exp2(top - new_top)
        total = total * shrink + tl.sum(weights, 1)
        y = y * shrink[:, None]
        y += tl.dot(weights.to(v.dtype), v, input_precision="ieee")
        top = new_top
    y = y / total[:, None]
    tl.store(Y + (head * queries + rows) * D + channels, y.to(Y.dtype.element_ty), rows < queries)


@triton.jit
def gated_delta_rule(
    Q, K, V, G, Beta, Start, Y, End, tokens, heads, scale, D: tl.constexpr, CHUNK: tl.constexpr
):
    head, channels, places = tl.program_id(0), tl.arange(0, D), tl.arange(0, CHUNK)
    cells = (tl.program_id(0) * D + channels[:, None]) * D + channels[None, :]
    state = tl.load(Start + cells)
    for first in range(0, tokens, CHUNK):
        at = (first + tl.arange(0, CHUNK)) * heads + head
        inside = first + places < tokens
        q = tl.load(Q + at[:, None] * D + channels[None, :], inside[:, None], 0.0)
        k = tl.load(K + at[:, None] * D + channels[None, :], inside[:, None], 0.0)
        v = tl.load(V + at[:, None] * D + channels[None, :], inside[:, None], 0.0)
        beta = tl.load(Beta + at, inside, 0.0).to(tl.float32)[:, None]
        g = tl.load(G + at, inside, 0.0)
        sums = tl.cumsum(g, 0)
        whole = tl.sum(g, 0)
        seen = places[:, None] >= places[None, :]
        decays = tl.exp(tl.where(seen, sums[:, None] - sums[None, :], -float("inf")))

        # Each token's update depends on those before it: a triangular system.
        overlaps = tl.dot(k, tl.trans(k), input_precision="ieee") * beta * decays
        inverse = tl.where(places[:, None] > places[None, :], -overlaps, 0.0)
        for i in range(1, CHUNK):
            line = tl.sum(tl.where(places[:, None] == i, inverse, 0.0), 0)
            line += tl.sum(line[:, None] * inverse, 0)
            inverse = tl.where(places[:, None] == i, line[None, :], inverse)
        solver = (inverse + tl.where(places[:, None] == places[None, :], 1.0, 0.0)).to(k.dtype)
        u = tl.dot(solver, (v * beta).to(k.dtype), input_precision="ieee").to(k.dtype)
        w = tl.dot(solver, (k * beta * tl.exp(sums)[:, None]).to(k.dtype), input_precision="ieee")
        updates = u - tl.dot(w.to(k.dtype), state.to(k.dtype), input_precision="ieee")

        y = tl.dot(q, state.to(k.dtype), input_precision="ieee") * tl.exp(sums)[:, None]
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * decays
        y += tl.dot(scores.to(k.dtype), updates.to(k.dtype), input_precision="ieee")
        y = y * scale
        tl.store(Y + at[:, None] * D + channels[None, :], y.to(k.dtype), inside[:, None])
        state = state * tl.exp(whole)
        aged = updates * tl.exp(whole - sums)[:, None]
        state += tl.dot(tl.trans(k), aged.to(k.dtype), input_precision="ieee")
    tl.store(End + cells, state)
