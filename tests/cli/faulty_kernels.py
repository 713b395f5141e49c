"""Kernels in NumPy with one switch for each fault. They share no code with `explain`.

Each takes a case's tensors and the faults' names, and returns one output.
"""

import ml_dtypes
import numpy as np
from command_line import BF16, bits, lastbit

F32 = np.float32
ONE = F32(1)


def function(name, x):
    """A float32 function of the library's production kernels."""
    np.save("argument.npy", x)
    lastbit(f"run --op elementwise --function {name} --in x=argument.npy -o value.npy")
    return np.load("value.npy")


def fma(a, b, c):
    return (np.longdouble(1) * a * b + c).astype(F32)


def without_subnormals(x):
    tiny = np.abs(x.astype(F32)) < F32(ml_dtypes.finfo(x.dtype).smallest_normal)
    return np.where(tiny, np.copysign(0, x.astype(F32)).astype(x.dtype), x)


def truncated(x, dtype):
    if dtype == BF16:
        return (bits(x) >> 16).astype(np.uint16).view(BF16)
    nearest = x.astype(dtype)
    return np.where(np.abs(nearest) > np.abs(x), np.nextafter(nearest, dtype.type(0)), nearest)


class Kernel:
    def __init__(self, tensors, faults, dtype):
        self.tensors = tensors
        self.faults = set(faults)
        self.dtype = dtype

    def has(self, *faults):
        return not self.faults.isdisjoint(faults)

    def load(self, name):
        x = self.tensors[f"in.{name}"]
        if self.has("flushed_subnormal_inputs"):
            x = without_subnormals(x)
        return self.flush(x.astype(F32))

    def flush(self, x):
        return without_subnormals(x) if self.has("flushed_subnormals") else x

    def narrow_if(self, x, *faults):
        return x.astype(self.dtype).astype(F32) if self.has(*faults) else x

    def round(self, x, site=None):
        if self.has("dropped_rounding", f"dropped_{site}_rounding"):
            return x
        if self.has("truncated_intermediates"):
            return truncated(x, self.dtype).astype(F32)
        return x.astype(self.dtype).astype(F32)

    def store(self, x):
        if self.has("truncated_store"):
            return truncated(x, self.dtype)
        if self.has("ties_away_store"):
            return ((bits(x) + 0x8000) >> 16).astype(np.uint16).view(BF16)
        y = x.astype(self.dtype)
        return without_subnormals(y) if self.has("flushed_subnormal_outputs") else y

    def logistic(self, name, x):
        if self.has("math_rounded"):
            exp = np.exp(-x.astype(np.float64)).astype(F32)
            return (x if name == "silu" else ONE) / (ONE + exp)
        if self.has("math_cuda_precise"):
            return function(f"{name}_precise", x)
        return function(f"{name}_portable" if self.has("math_portable") else f"{name}_fast", x)

    def rotate(self, x, cos, sin, product, fused):
        """`fused` names the products that join their sums unrounded."""
        first, second = np.split(x, 2, -1)
        for side in ("sin", "first", "second"):
            fused = side if self.has(f"contracted_fma_{side}") else fused
        fused = "cos" if self.has("contracted_fma") else fused
        fused = None if self.has("unfused_fma", "unfused_rotation") else fused
        halves = []
        for side, own, other, c, s in zip(
            ("first", "second"),
            (first, second),
            (-second, first),
            np.split(cos, 2, -1),
            np.split(sin, 2, -1),
            strict=True,
        ):
            if fused is None:
                halves.append(product(own * c) + product(other * s))
            elif fused in ("cos", side):
                halves.append(fma(own, c, product(other * s)))
            else:
                halves.append(fma(other, s, product(own * c)))
        return np.concatenate(halves, -1)


def swiglu(tensors, faults):
    k = Kernel(tensors, faults, tensors["in.x"].dtype)
    gate, value = np.split(k.load("x"), 2, -1)
    product = k.has("silu_as_product")
    silu = gate * k.logistic("sigmoid", gate) if product else k.logistic("silu", gate)
    return k.store(k.round(silu) * value)


def softmax(tensors, faults):
    k = Kernel(tensors, faults, tensors["in.x"].dtype)
    x = k.load("x").astype(np.float64)
    padding = (1 << (x.shape[-1] - 1).bit_length()) - x.shape[-1] if k.has("zero_padding") else 0
    return k.store((np.exp(x) / (np.exp(x).sum(-1, keepdims=True) + padding)).astype(np.float32))


def dequantised_product(tensors, faults):
    k = Kernel(tensors, faults, tensors["in.x"].dtype)
    blocks = tensors["in.weight"].view([("scale", "f2"), ("levels", "i1", 32)])
    weight = blocks["scale"][..., None].astype(np.float32) * blocks["levels"]
    return k.store(k.load("x") @ weight.reshape(len(weight), -1).T)


def residual(tensors, faults):
    k = Kernel(tensors, faults, tensors["in.branch"].dtype)
    branch, scale = k.load("branch"), k.narrow_if(k.load("scale"), "rounded_parameters")
    if k.has("contracted_fma"):
        return k.store(fma(branch, scale, k.load("residual")))
    return k.store(k.flush(k.round(k.flush(branch * scale)) + k.load("residual")))


def residual_stream(tensors, faults):
    """Rounds the product as if the stream had 16 bits too."""
    k = Kernel(tensors, faults, tensors["in.branch"].dtype)
    return k.round(k.load("branch") * k.load("scale")) + k.load("residual")


def cast_rope(tensors, faults):
    k = Kernel(tensors, faults, BF16)
    cos, sin = (k.round(k.load(name), "table") for name in ("cos", "sin"))
    x = k.round(k.load("x"), "input")
    return k.store(k.rotate(x, cos, sin, lambda v: k.round(v, "product"), None))


def rms_rope(tensors, faults):
    k = Kernel(tensors, faults, tensors["in.q"].dtype)
    x = k.load("q")
    lanes = 1 if k.has("sequential_sum") else 32
    sums = F32(0)
    for part in np.split(x, x.shape[-1] // lanes, -1):
        sums = part * part + sums if k.has("unfused_fma") else fma(part, part, sums)
        sums = k.narrow_if(sums, "accumulate_16bit")
    while sums.shape[-1] > 1:
        sums = np.add(*np.split(sums, 2, -1))
    mean = sums / F32(x.shape[-1]) + F32(1e-6)
    scale = ONE / np.sqrt(mean) if k.has("ieee_rsqrt") else function("rsqrt_ftz", mean)
    return k.store(k.rotate(k.round(x * scale), k.load("cos"), k.load("sin"), lambda v: v, "first"))


def rms_norm(tensors, faults):
    """For D = 4, where the sum is one chain."""
    k = Kernel(tensors, faults, tensors["in.x"].dtype)
    x, squares = k.load("x"), F32(0)
    for column in np.split(x, 4, -1):
        squares = fma(column, column, squares)
    normed = function("rsqrt_approx", squares / F32(4) + F32(2**-23)) * x
    return k.store(k.load("weight") * k.narrow_if(normed, "rounded_before_weight"))


def matmul(tensors, faults):
    """In the portable order."""
    k = Kernel(tensors, faults, tensors["in.a"].dtype)
    a, b, total = k.load("a"), k.load("b"), F32(0)
    if k.has("tf32_truncated", "tf32_rounded"):
        half = 0x1000 if k.has("tf32_rounded") else 0
        a, b = (((bits(x) + half) >> 13 << 13).view(F32) for x in (a, b))
    parts = next((count for count in (2, 4, 8) if k.has(f"split_k_{count}")), 1)
    for part in np.split(np.arange(a.shape[-1]), parts):
        partial = F32(0)
        for i in part:
            partial = fma(a[..., i, None], b[..., None, i, :], partial)
        total = total + partial
    return k.store(k.narrow_if(total, "rounded_before_bias") + k.load("bias"))


def attention(tensors, faults):
    """In the portable order, and causal from the top left."""
    k = Kernel(tensors, faults, tensors["in.q"].dtype)
    q, keys, values = k.load("q"), k.load("k"), k.load("v")
    (heads, queries, depth), (groups, length) = q.shape[1:], keys.shape[1:3]
    h = np.arange(heads)
    shared = h % groups if k.has("alternating_heads") else h // (heads // groups)
    keys, values = keys[:, shared, None], values[:, shared, None]
    x = F32(0)
    for d in range(depth):
        x = fma(q[..., d, None], keys[..., d], x)
    x = x if k.has("dropped_scale") else x * F32(depth**-0.5)
    reach = k.has("causal_shows_next") - k.has("causal_hides_diagonal")
    reach += (length - queries) * k.has("causal_other_corner")
    seen = np.tri(queries, length, reach, bool)
    exponents = x - x.max(-1, keepdims=True, where=seen, initial=-1e30)
    p = np.where(seen & (exponents >= -64), function("exp_portable", exponents), F32(0))
    units = fma(p, F32(2**30), F32(0.5)).astype(np.int64).sum(-1, keepdims=True)
    total = F32(0)
    for n in range(length):
        total = fma(p[..., n, None], values[..., n, :], total)
    return k.store(total / (np.maximum(units, 1).astype(F32) / F32(2**30)))


def flash_attention(tensors, faults):
    """With a running maximum over blocks of 64 keys, and NumPy's own products and powers."""
    k = Kernel(tensors, faults, tensors["in.q"].dtype)
    q, keys, values = k.load("q"), k.load("k"), k.load("v")
    x = q @ keys.swapaxes(-1, -2) * F32(2 if k.has("dropped_log2e") else 2 * np.log2(np.e))
    top, total, sums = F32(-np.inf), F32(0), F32(0)
    for first in range(0, keys.shape[2], 64):
        block = slice(first, first + 64)
        old, top = top, np.maximum(top, x[..., block].max(-1, keepdims=True))
        alpha, p = np.exp2(old - top), np.exp2(x[..., block] - top)
        total = total * (ONE if k.has("unrescaled_denominator") else alpha) + p.sum(-1)[..., None]
        sums = (
            sums * (ONE if k.has("unrescaled_output") else alpha) + k.round(p) @ values[:, :, block]
        )
    return k.store(sums / total)


def row_sum(tensors, faults):
    x = tensors["in.x"]
    if "float64_sum" in faults:
        return x.sum(-1, np.float64).astype(F32)
    while x.shape[-1] > 1:
        x = x[:, ::2] + x[:, 1::2] if "pairwise_sum" in faults else np.add(*np.split(x, 2, -1))
    return x[:, 0]


def conv(tensors, faults, silu=False):
    """Knows nothing of cu_seqlens, which is the fault `ignored_boundaries`."""
    k = Kernel(tensors, faults, tensors["in.x"].dtype)
    x, weight = k.load("x"), k.load("weight")
    history = np.zeros_like(x[:, : len(weight) - 1])
    if "in.initial_state" in tensors and not k.has("ignored_state"):
        history = k.load("initial_state").swapaxes(1, 2)[:, 1:]
    u = np.concatenate([history, x], 1)
    bias = F32(0) if k.has("dropped_bias") else k.load("bias")
    first = k.has("bias_first", "order_bias_first")
    narrow = ("accumulate_16bit", "accumulate_16bit_products")
    z = bias if first else F32(0)
    for j, tap in enumerate(weight):
        window = u[:, j : j + x.shape[1]]
        if k.has("unfused_fma", narrow[1]):
            z = z + k.narrow_if(window * tap, narrow[1])
        else:
            z = fma(window, tap, z)
        z = k.narrow_if(k.flush(z), *narrow)
    z = z if first else k.narrow_if(k.flush(z + bias), *narrow)
    if silu:
        z = k.narrow_if(z, "rounded_before_activation")
        if k.has("order_bias_first"):
            z = z * function("rcp_ftz", ONE + function("ex2_ftz", -z * F32(np.log2(np.e))))
        else:
            z = k.logistic("silu", z) if k.has("silu_as_quotient") else z * k.logistic("sigmoid", z)
    if "in.residual" in tensors:
        z = k.narrow_if(z, "rounded_before_residual") + k.load("residual")
    return k.store(z)


def conv_silu(tensors, faults):
    return conv(tensors, faults, silu=True)


def conv_update_state(tensors, faults):
    state = tensors["in.state"]
    if "stale_state" in faults:
        return state
    return np.concatenate([state[..., 1:], tensors["in.x"].swapaxes(1, 2)], -1)


def delta_rule(tensors, faults):
    """For K = 16, where a dot product is one chain."""
    k = Kernel(tensors, faults, tensors["in.v"].dtype)
    q, key, v, beta = k.load("q") / F32(4), k.load("k"), k.load("v"), k.load("beta")
    decay = function("exp_fast", k.load("g"))
    state = k.load("initial_state") * F32(not k.has("ignored_state"))

    def times(state, vector):
        total = F32(0)
        for i in range(16):
            total = fma(state[:, :, i], vector[:, :, i, None], total)
        return total

    def in_bf16_if(fault, state):
        return state.astype(BF16).astype(F32) if k.has(fault) else state

    late = ("undecayed_prediction", "decay_after_update", "decay_after_output")
    y, state = [], in_bf16_if("bf16_initial_state", state)
    for t in range(q.shape[1]):
        factor = decay[:, t, :, None, None]
        state = k.narrow_if(state if k.has(*late) else state * factor, "accumulate_16bit_state")
        u = beta[:, t, :, None] * (v[:, t] - times(state, key[:, t]))
        state = state * factor if k.has(late[0]) else state
        state = fma(key[:, t, :, :, None], u[:, :, None], state)
        state = in_bf16_if("bf16_state", k.narrow_if(state, "accumulate_16bit_state"))
        state = state * factor if k.has(late[1]) else state
        y.append(times(state, q[:, t]))
        state = in_bf16_if("bf16_carried_state", state * factor if k.has(late[2]) else state)
    return k.store(np.stack(y, 1))
