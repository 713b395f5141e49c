"""Kernels as their authors would write them in NumPy, each with the slips that they really make.

They use NumPy's own exponential and sums, so only some give lastbit's bits when they are right.
"""

import numpy as np
from command_line import BF16
from faulty_kernels import F32, truncated


def floats(tensors, *names):
    return [tensors[f"in.{name}"].astype(F32) for name in names]


def silu(x):
    return x / (1 + np.exp(-x))


def swiglu(tensors, slips):
    dtype = tensors["in.x"].dtype
    (x,) = floats(tensors, "x")
    gate, value = (x[..., ::2], x[..., 1::2]) if "interleaved" in slips else np.split(x, 2, -1)
    if "swapped" in slips:
        gate, value = value, gate
    product = silu(gate).astype(dtype).astype(F32) * value
    y = truncated(product, dtype) if "truncated" in slips else product.astype(dtype)
    if "tail" in slips:
        y[..., y.shape[-1] // 32 * 32 :] = 0
    if "last_rows" in slips:
        y[-2:] = np.nan
    return {"y": (3 * y.astype(F32)).astype(dtype) if "tripled" in slips else y}


def rotated(x, cos, sin, slips, narrow):
    width = cos.shape[-1]
    x, rest = x[..., :width], x[..., width:]
    if "late" in slips:  # The author's own tables, which have one more position.
        cos, sin = (np.concatenate([t[:, 1:], 0.9 * t[:, -1:]], 1) for t in (cos, sin))
    if "early" in slips:
        cos, sin = np.roll(cos, 1, 1), np.roll(sin, 1, 1)
    if "half" in slips or "pairs" in slips:
        cos, sin = (np.tile(t[..., : width // 2], 2) for t in (cos, sin))
    if "sine" in slips:
        sin = -sin
    if "pairs" in slips:
        cos, sin = (np.repeat(t[..., : width // 2], 2, -1) for t in (cos, sin))
        other = np.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape)
    else:
        other = np.concatenate([-x[..., width // 2 :], x[..., : width // 2]], -1)
    y = np.concatenate([narrow(x * cos) + narrow(other * sin), rest], -1)
    return y.swapaxes(1, 2).reshape(y.shape) if "heads_first" in slips else y


def cast_rope(tensors, slips):
    def narrow(x):
        return x.astype(BF16).astype(F32)

    x, cos, sin = map(narrow, floats(tensors, "x", "cos", "sin"))
    return {"y": rotated(x, cos, sin, slips, narrow).astype(BF16)}


def rope(tensors, slips):
    x, cos, sin = floats(tensors, "x", "cos", "sin")
    cos, sin = (np.tile(table, 2)[:, :, None] for table in (cos, sin))
    return {"y": rotated(x, cos, sin, slips, lambda v: v).astype(tensors["in.x"].dtype)}


def rms_rope(tensors, slips):
    dtype = tensors["in.q"].dtype
    q, cos, sin = floats(tensors, "q", "cos", "sin")
    eps = F32(1e-5 if "eps" in slips else 1e-6)
    normed = (q / np.sqrt((q * q).mean(-1, keepdims=True) + eps)).astype(dtype).astype(F32)
    return {"q": rotated(normed, cos, sin, slips, lambda v: v).astype(dtype)}


def conv(tensors, slips):
    dtype = tensors["in.x"].dtype
    x, weight, bias, state = floats(tensors, "x", "weight", "bias", "initial_state")
    taps, tokens = len(weight), x.shape[1]
    state = state.swapaxes(1, 2)
    history = state[:, :-1] if "reads_early" in slips else state[:, 1:]
    padded = np.concatenate([history, x], 1)
    weight = weight[::-1] if "flipped" in slips else weight
    z = sum(padded[:, j : j + tokens] * weight[j] for j in range(taps))
    z = z if "no_bias" in slips else z + bias
    kept = x[:, -taps - 1 : -1] if "writes_early" in slips else x[:, -taps:]
    y = z if "linear" in slips else silu(z)
    return {"y": y.astype(dtype), "final_state": kept.swapaxes(1, 2).astype(dtype)}


def delta_rule(tensors, slips):
    q, k, v, g, beta, state = floats(tensors, "q", "k", "v", "g", "beta", "initial_state")
    group = v.shape[2] // k.shape[2]
    if "cyclic" in slips:
        q, k = (np.tile(x, (1, 1, group, 1)) for x in (q, k))
    else:
        q, k = (np.repeat(x, group, 2) for x in (q, k))
    if "unscaled" not in slips:
        q = q * F32(q.shape[-1] ** -0.5)
    if "reads_transposed" in slips:
        state = state.reshape(state.swapaxes(2, 3).shape).swapaxes(2, 3)
    y = []
    for t in range(v.shape[1]):
        decay = np.exp(g[:, t, :, None, None])
        state = state if "late_decay" in slips else state * decay
        update = beta[:, t, :, None] * (v[:, t] - np.einsum("bhkv,bhk->bhv", state, k[:, t]))
        state = state + k[:, t, :, :, None] * update[:, :, None]
        state = state * decay if "late_decay" in slips else state
        state = state.astype(BF16).astype(F32) if "bf16_state" in slips else state
        y.append(np.einsum("bhkv,bhk->bhv", state, q[:, t]))
    if "writes_transposed" in slips:
        state = state.swapaxes(2, 3).reshape(state.shape)
    return {"y": np.stack(y, 1).astype(tensors["in.v"].dtype), "final_state": state}


def matmul(tensors, slips):
    a, b = floats(tensors, "a", "b")
    if "b_transposed" in slips:
        b = b.reshape(b.swapaxes(1, 2).shape).swapaxes(1, 2)
    return {"y": (a @ b).astype(tensors["in.a"].dtype)}


def rms_norm(tensors, slips):
    x, weight = floats(tensors, "x", "weight")
    eps = F32(1e-5 if "eps" in slips else 2**-23)
    y = x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
    return {"y": (y if "unweighted" in slips else y * weight).astype(tensors["in.x"].dtype)}
