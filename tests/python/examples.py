"""A small call of each public function, beside the same thing in plain PyTorch."""

import dataclasses
from collections.abc import Callable

import torch
import torch.nn.functional as F

import lastbit
import references

B, T, H, D = 2, 70, 4, 8  # More tokens than one chunk of the scans' formulas.
CUTS = [0, 3, 3, T]


@dataclasses.dataclass
class Example:
    shapes: list[tuple[int, ...]]
    ours: Callable
    reference: Callable
    tolerance: float = 2e-4

    def inputs(self, device):
        return [torch.randn(shape).to(device) for shape in self.shapes]


def indices(values, like):
    return torch.tensor(values, dtype=torch.int32, device=like.device)


def convolve(x, weight, bias, state, activation="silu"):
    y, state = references.convolve(x.mT, weight.T, bias, state, activation)
    return y.mT, state


def packed(scan, tensors, states, axes=None):
    """Runs `scan` on each sequence of CUTS alone. `axes` are the tensors' token axes."""
    outputs, finals = [], []
    for i, (begin, end) in enumerate(zip(CUTS, CUTS[1:], strict=False)):
        final = [state[i : i + 1] for state in states]
        if end > begin:
            parts = [
                x if axis is None else x.narrow(axis, begin, end - begin)
                for x, axis in zip(tensors, axes or [1] * len(tensors), strict=True)
            ]
            y, *final = scan(*parts, *final)
            outputs.append(y)
        finals.append(final)
    return torch.cat(outputs, dim=1), *(torch.cat(part) for part in zip(*finals, strict=True))


def windowed_attention(q, k, v, sinks, slopes):
    behind = (torch.arange(2, 7)[:, None] - torch.arange(7)).to(q.device)
    scores = 2 * torch.tanh(q @ k.mT / D**0.5 / 2) - slopes[:, None, None] * behind
    weights = scores.exp() * ((behind >= 0) & (behind < 4))
    total = weights.sum(-1) + sinks.exp()[:, None]
    return weights @ v / total[..., None], total.log()


def update(x, pool, weight, bias):
    pool = pool * 1
    slots = indices([2, -1], x)
    y = lastbit.causal_conv1d_update(x, pool, weight, bias, state_indices=slots, activation="silu")
    return y, pool


def update_reference(x, pool, weight, bias):
    y, state = convolve(x[:1], weight, bias, pool[2:])
    return torch.cat([y, torch.zeros_like(y)]), torch.cat([pool[:2], state])


def ring(x, state, weight):
    state = state * 1
    return lastbit.causal_conv1d_update(x, state, weight, cache_seqlens=indices([7], x)), state


def ring_reference(x, state, weight):
    y, line = convolve(x[:, None], weight, None, state.roll(-7, -1), None)
    return y[:, 0], line.roll(8, -1)


def rms_rope(fused, cos, sin):
    fused = fused * 1
    lastbit.rms_rope_(fused[..., :D], fused[..., D:], (cos, sin), 1e-5)
    return fused


def rms_rope_reference(fused, cos, sin):
    normed = (F.rms_norm(x, (D,), eps=1e-5) for x in fused.chunk(2, dim=-1))
    return torch.cat([references.rotate(x, cos, sin) for x in normed], dim=-1)


def frames_reference(x):
    video = F.silu(x).reshape(2, 3, 2, 4, 5).transpose(1, 2)
    return F.pad(F.pad(video, (1, 1, 1, 1, 0, 0), mode="reflect"), (0, 0, 0, 0, 2, 0))


def gated(scan):
    """Turns normal values into a decay and a rate."""
    return lambda q, k, v, g, beta, state: scan(q, k, v, -g.abs(), beta.sigmoid(), state)


def delta(q, k, v, g, beta, state, cu_seqlens=None):
    flags = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}
    return lastbit.chunk_gated_delta_rule(
        q, k, v, g=g, beta=beta, initial_state=state, cu_seqlens=cu_seqlens, **flags
    )


def delta_slots(q, k, v, g, beta, pool):
    slots = indices([2, -1], q)
    return lastbit.gated_delta_rule(
        q, k, v, g, beta, initial_state=pool * 1, state_indices=slots, l2norm=True
    )


def delta_slots_reference(*tensors):
    pool = tensors[-1]
    y, state = references.gated_delta_rule(*(x[:1] for x in tensors[:-1]), pool[2:])
    return torch.cat([y, torch.zeros_like(y)]), torch.cat([pool[:2], state])


def delta_shapes(batch, tokens, states):
    keys, rates = (batch, tokens, 2, D), (batch, tokens, H)
    return [keys, keys, (batch, tokens, H, 6), rates, rates, (states, H, D, 6)]


def stable(scan):
    return lambda Q, K, V, ADT, DT, *rest: scan(Q, K, V, -ADT.abs(), DT.abs() / 4, *rest)


def mamba(*tensors, cu_seqlens=None):
    return lastbit.mamba3_siso_combined(
        *tensors[:11], Input_States=tensors[11:], return_final_states=True, cu_seqlens=cu_seqlens
    )


def mamba_in_two(*tensors):
    """Through a stream state."""
    state, outputs = tensors[11:], []
    for begin, length, form in ((0, 2, "stream"), (2, 3, True)):
        parts = [
            x if axis is None else x.narrow(axis, begin, length)
            for x, axis in zip(tensors[:11], MAMBA_AXES, strict=True)
        ]
        y, state = lastbit.mamba3_siso(
            *parts, initial_state=state, final_state=form, angles="tanh_wrapped"
        )
        outputs.append(y)
    return torch.cat(outputs, dim=1), *state


def mamba_shapes(batch, tokens, states, angle_heads=H):
    keys, values, rates = (batch, tokens, 2, D), (batch, tokens, H, 6), (batch, H, tokens)
    angles = (batch, tokens, angle_heads, 3)
    inputs = [keys, keys, values, rates, rates, rates, (H, D), (H, D), angles, (H,), values]
    return [*inputs, (states, H, 3), (states, H, 6, D), (states, H, D), (states, H, 6)]


def selective_shapes(batch, tokens):
    values, keys = (batch, tokens, 6), (batch, tokens, D)
    return [values, values, (6, D), keys, keys, (6,), values, (6,), (batch, 6, D)]


def decaying(scan):
    return lambda x, dt, A, *rest: scan(x, dt, -A.abs(), *rest)


def mamba2(*tensors, **options):
    options |= {"softplus": True, "log_rates": True, "dt_min": 0.3, "dt_max": 1.5}
    return lastbit.selective_scan(
        *tensors[:6], initial_state=tensors[6] * 1, final_state=True, **options
    )


def mamba2_shapes(batch, tokens, states):
    keys = (batch, tokens, 2, D)
    return [(batch, tokens, H, 6), (batch, tokens, H), (H,), keys, keys, (H,), (states, H, 6, D)]


def served(scan, tensors, pool):
    """Row 0 starts fresh in slot 2, and row 1 continues slot 0."""
    y, state = scan(*tensors, torch.stack([0 * pool[2], pool[0]]))
    return y, torch.stack([state[1], pool[1], state[0]])


def serving(like):
    return {"state_indices": indices([2, 0], like), "has_initial_state": indices([0, 1], like)}


def fused_norm(x, weight, skip, gate):
    options = {"groups": 2, "one_plus_weight": True, "gate_first": True}
    return lastbit.fused_rms_norm(x, weight, 1e-3, residual=skip, gate=gate, **options)


def fused_norm_reference(x, weight, skip, gate):
    groups = ((x + skip) * F.silu(gate)).view(-1, 2, D // 2)
    return F.rms_norm(groups, (D // 2,), eps=1e-3).flatten(1) * (1 + weight), x + skip


def rope_reference(x, cos, sin):
    rows = [[4, 0, 4], [1, 2, 3]]
    pairs = (
        torch.complex(x[..., 0:6:2], x[..., 1:6:2])
        * torch.complex(cos, sin)[torch.tensor(rows), None]
    )
    return torch.cat([torch.view_as_real(pairs).flatten(-2), x[..., 6:]], dim=-1)


def cached_frames_reference(x, front):
    video = F.silu(x).reshape(2, 3, 2, 4, 5).transpose(1, 2)
    return torch.cat([front, F.pad(video, (1, 1, 1, 1, 0, 0), mode="replicate")], dim=2)


def halves(like, *shape):
    """Weights that float16 holds exactly."""
    count = torch.Size(shape).numel()
    return (torch.arange(count, device=like.device) * 7 % 13 - 6).view(shape).half() / 8


def packed_linear(x, bias):
    weight = lastbit.pack_weights(halves(x, 17, D))
    return (
        lastbit.quantized_matmul(x, weight, bias=bias) + lastbit.dequantize(weight, rows=[16])[0, 0]
    )


def experts_reference(x):
    return torch.einsum("tk,tunk->tun", x, halves(x, 3, 5, D).to(x.dtype)[indices(ROUTES, x)])


ROUTES = [[2, 0], [2, 2], [1, 2]]
MAMBA_AXES = [1, 1, 1, 2, 2, 2, None, None, 1, None, 1]
ROTARY = [(1, 3, 1, 6)] * 2
EXAMPLES = {
    "elementwise": Example([(3, D)], lambda x: lastbit.elementwise(x, "sin_precise"), torch.sin),
    "matmul": Example(
        [(B, 3, D), (5, D), (5,), (B, 3, 5)],
        lambda x, w, b, c: lastbit.matmul(x, w.T, b, accumulator=c),
        lambda x, w, b, c: F.linear(x, w, b) + c,
    ),
    "matmul_broadcast": Example([(B, 1, 3, D), (H, D, 5)], lastbit.matmul, torch.matmul),
    "quantized_matmul": Example(
        [(B, 3, D), (17,)],
        packed_linear,
        lambda x, b: F.linear(x, halves(x, 17, D).to(x.dtype), b) + halves(x, 17, D)[16, 0],
    ),
    "expert_matmul": Example(
        [(3, D)],
        lambda x: lastbit.quantized_matmul(x, halves(x, 3, 5, D), experts=indices(ROUTES, x)),
        experts_reference,
    ),
    "row_sum": Example([(3, D)], lastbit.row_sum, lambda x: x.sum(-1)),
    "scaled_matmul": Example(
        [(3, D), (D, 5), (3, 1), (1, 5)],
        lambda a, b, x, y: lastbit.matmul(a, b, a_scale=x.float(), b_scale=y.float(), promote=32),
        lambda a, b, x, y: a @ b * x * y,
    ),
    "cast": Example([(3, D)], lambda x: lastbit.cast(x, torch.float32), lambda x: x * 1),
    "reduce": Example(
        [(3, H, D)],
        lambda x: lastbit.reduce(x, "norm2", (0, 2), order="stock"),
        lambda x: x.norm(2, (0, 2)),
    ),
    "reduce_with_mean": Example(
        [(3, D)], lambda x: lastbit.reduce_with_mean(x, "std", 0), lambda x: torch.std_mean(x, 0)
    ),
    "stock_softmax": Example(
        [(3, T, D)], lambda x: lastbit.softmax(x, axis=1, order="stock"), lambda x: x.softmax(1)
    ),
    "group_norm": Example(
        [(B, D, 5), (D,), (D,)],
        lambda x, w, b: lastbit.group_norm(x, 2, w, b),
        lambda x, w, b: F.group_norm(x, 2, w, b),
    ),
    "row_mean": Example([(3, D)], lastbit.row_mean, lambda x: x.mean(-1)),
    "cumsum": Example([(3, T)], lastbit.cumsum, lambda x: x.cumsum(-1)),
    "softmax": Example([(3, D)], lastbit.softmax, lambda x: x.softmax(-1)),
    "log_softmax": Example([(3, D)], lastbit.log_softmax, lambda x: x.log_softmax(-1)),
    "attention": Example(
        [(B, H, 5, D), (B, 2, 9, D), (B, 2, 9, 6), (5, 9)],
        lastbit.attention,
        lambda *t: F.scaled_dot_product_attention(*t, enable_gqa=True),
    ),
    "attention_with_logsumexp": Example(
        [(B, H, 5, D), (B, H, 7, D), (B, H, 7, D), (H,), (H,)],
        lambda q, k, v, sinks, slopes: lastbit.attention_with_logsumexp(
            q, k, v, is_causal=True, offset=2, window=4, soft_cap=2, sinks=sinks, slopes=slopes
        ),
        windowed_attention,
    ),
    "rms_norm": Example([(3, D), (D,)], lastbit.rms_norm, lambda x, w: F.rms_norm(x, (D,), w)),
    "layer_norm": Example(
        [(3, D), (D,), (D,)], lastbit.layer_norm, lambda x, w, b: F.layer_norm(x, (D,), w, b)
    ),
    "binary": Example([(3, D), (D,)], lambda a, b: lastbit.binary(a, b, "subtract"), torch.sub),
    "fma": Example([(3, D), (D,), (3, 1)], lastbit.fma, lambda a, b, c: a * b + c),
    "power": Example(
        [(3, D), (D,)], lambda x, y: lastbit.power(x.abs() + 1, y), lambda x, y: (x.abs() + 1) ** y
    ),
    "swiglu": Example([(3, 2 * D)], lastbit.swiglu, lambda x: F.silu(x[:, :D]) * x[:, D:]),
    "swiglu_split": Example([(3, D)] * 2, lastbit.swiglu, lambda a, b: F.silu(a) * b),
    "swiglu_": Example(
        [(3, 2 * D)], lambda x: lastbit.swiglu_(x * 1), lambda x: F.silu(x[:, :D]) * x[:, D:]
    ),
    "swiglu_limited": Example(
        [(3, D)] * 2,
        lambda a, b: lastbit.swiglu(a, b, limit=0.75, gate_function="gelu_tanh"),
        lambda a, b: F.gelu(a.clamp(max=0.75), approximate="tanh") * b.clamp(-0.75, 0.75),
    ),
    "fused_rms_norm": Example([(3, D), (D,), (3, D), (3, D)], fused_norm, fused_norm_reference),
    "fused_rms_norm_gate_last": Example(
        [(3, D), (D,), (3, D)],
        lambda x, w, z: lastbit.fused_rms_norm(x, w, gate=z, gate_function="sigmoid"),
        lambda x, w, z: F.rms_norm(x, (D,), w, 1e-6) * z.sigmoid(),
    ),
    "rope": Example(
        [(B, 3, H, D), (5, 3), (5, 3)],
        lambda x, *t: lastbit.rope(x, *t, indices([[4, 0, 4], [1, 2, 3]], x), interleaved=True),
        rope_reference,
    ),
    "rope_halves": Example(
        [(B, 3, H, D), (B, 3, 6), (B, 3, 6)],
        lambda *tensors: lastbit.rope(*tensors, full_width=True),
        lambda x, cos, sin: references.rotate(x, cos[:, :, None], sin[:, :, None]),
    ),
    "residual_": Example(
        [(3, D), (D,), (3, D)],
        lambda x, scale, skip: lastbit.residual_(x * 1, scale, skip),
        lambda x, scale, skip: x * scale + skip,
    ),
    "cast_rope": Example(
        [(B, 3, H, D), *ROTARY],
        lambda x, *rotary: lastbit.cast_rope(x, rotary),
        references.rotate,
        tolerance=2e-2,
    ),
    "rms_rope_": Example([(B, 3, H, 2 * D), *ROTARY], rms_rope, rms_rope_reference),
    "silu_pad_frames": Example(
        [(6, 2, 1, 4, 5)], lambda x: lastbit.silu_pad_frames(x, 2, 3, 1, 2), frames_reference
    ),
    "silu_pad_frames_cached": Example(
        [(6, 2, 1, 4, 5), (2, 2, 2, 6, 7)],
        lambda x, front: lastbit.silu_pad_frames(
            x, 2, 3, 1, 2, front_frames=front, pad_mode="replicate"
        ),
        cached_frames_reference,
    ),
    "fused_gdn_gating": Example(
        [(H,), (3, H), (3, H), (H,)],
        lambda *tensors: lastbit.fused_gdn_gating(*tensors, beta=0.7),
        lambda A, a, b, bias: (-A.exp() * F.softplus(a + bias, 0.7)[None], b.sigmoid()[None]),
    ),
    "causal_conv1d": Example(
        [(B, T, D), (4, D), (D,), (B, T, D), (B, D, 5)],
        lambda *tensors: lastbit.causal_conv1d_fwd_impl(*tensors, True, "silu"),
        lambda x, w, b, skip, s: (convolve(x, w, b, s)[0] + skip, convolve(x, w, b, s)[1]),
    ),
    "causal_conv1d_packed": Example(
        [(1, T, D), (4, D), (D,), (3, D, 4)],
        lambda x, w, b, s: lastbit.causal_conv1d_fwd_impl(
            x, w, b, None, s, True, "silu", indices(CUTS, x)
        ),
        lambda x, w, b, s: packed(convolve, [x, w, b], [s], [1, None, None]),
    ),
    "causal_conv1d_served": Example(
        [(B, 5, D), (4, D), (D,), (3, D, 3)],
        lambda x, w, b, pool: lastbit.causal_conv1d(
            x, w, b, initial_state=pool * 1, activation="silu", **serving(x)
        ),
        lambda *tensors: served(convolve, tensors[:3], tensors[3]),
    ),
    "causal_conv1d_states": Example(
        [(B, 2, D), (B, D, 4)],
        lambda x, state: lastbit.causal_conv1d_update_states(x, 4, state),
        lambda x, state: torch.cat([state[..., 2:], x.mT], dim=-1),
    ),
    "causal_conv1d_update": Example([(B, 2, D), (3, D, 4), (4, D), (D,)], update, update_reference),
    "causal_conv1d_ring": Example([(1, D), (1, D, 5), (4, D)], ring, ring_reference),
    "gated_delta_rule": Example(
        delta_shapes(B, T, B), gated(delta), gated(references.gated_delta_rule)
    ),
    "gated_delta_rule_packed": Example(
        delta_shapes(1, T, 3),
        gated(lambda *tensors: delta(*tensors, indices(CUTS, tensors[0]))),
        gated(lambda *tensors: packed(references.gated_delta_rule, tensors[:5], tensors[5:])),
    ),
    "gated_delta_rule_slots": Example(
        delta_shapes(B, 2, 3), gated(delta_slots), gated(delta_slots_reference)
    ),
    "kda": Example(
        [*delta_shapes(B, T, B)[:3], (B, T, H, D), *delta_shapes(B, T, B)[4:]],
        gated(
            lambda *t: lastbit.gated_delta_rule(
                *t[:5], initial_state=t[5], final_state=True, l2norm=True
            )
        ),
        gated(references.gated_delta_rule),
    ),
    "selective_scan": Example(
        selective_shapes(B, T),
        decaying(
            lambda *t: lastbit.selective_scan(
                *t[:8], softplus=True, initial_state=t[8], final_state=True
            )
        ),
        decaying(references.selective_scan),
    ),
    "selective_scan_packed": Example(
        mamba2_shapes(1, T, 3),
        lambda *tensors: mamba2(*tensors, cu_seqlens=indices(CUTS, tensors[0])),
        lambda *t: packed(references.mamba2_scan, t[:6], t[6:], [1, 1, None, 1, 1, None]),
    ),
    "selective_scan_served": Example(
        mamba2_shapes(B, 3, 3),
        lambda *tensors: mamba2(*tensors, **serving(tensors[0])),
        lambda *tensors: served(references.mamba2_scan, tensors[:6], tensors[6]),
    ),
    "mamba3_siso": Example(mamba_shapes(B, T, B, 1), stable(mamba), stable(references.mamba3)),
    "mamba3_siso_packed": Example(
        mamba_shapes(1, T, 3),
        stable(lambda *tensors: mamba(*tensors, cu_seqlens=indices(CUTS, tensors[0]))),
        stable(lambda *x: packed(references.mamba3, x[:11], x[11:], MAMBA_AXES)),
    ),
    "mamba3_siso_stream": Example(
        mamba_shapes(B, 5, B),
        stable(mamba_in_two),
        stable(lambda *tensors: references.mamba3(*tensors, wrapped=True)),
    ),
}
