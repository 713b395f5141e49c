"""Calls on which a CPU and a GPU are apt to part: overflow, odd dtypes, selection and updates.

`edges.json` holds a digest of each result as `NAME.DTYPE`.
"""

import functools
import math
from functools import partial

import torch
import torch.nn.functional as F
from tools.recorder.calls import Call, Calls, Draw, call
from tools.recorder.draws import integers, spread
from tools.recorder.operators import operands
from torch import Tensor

_INTEGERS = "int8 uint8 int16 uint16 int32 uint32 int64 uint64".split()
_NEAR_TIES = (1 + 2**-8 + 2**-40, 1 + 2**-11 + 2**-40)
_BOUNDARIES = [
    sign * (2.0**bits + excess)
    for bits in (0, 7, 8, 15, 16, 31, 32, 63, 64)
    for excess in (-1, -0.5, 0, 1)
    for sign in (1, -1)
] + [3e9, 1e10, 1e19, *_NEAR_TIES, math.inf, -math.inf, math.nan]


def _casts(dtype: torch.dtype) -> Calls:
    calls = {}
    wide = torch.tensor(_BOUNDARIES, dtype=torch.float64)
    for source, x in {"": wide.to(dtype), "float64 ": wide}.items():
        for name in _INTEGERS if dtype == torch.float32 or not source else ():
            target = getattr(torch, name)
            calls[f"{source}to {name}"] = call(partial(Tensor.to, dtype=target), x)
            calls[f"{source}copied to {name}"] = call(
                lambda x, t=target: x.new_empty(x.shape, dtype=t).copy_(x), x
            )
    whole = integers("n", 1 << 17, 999) << integers("shift", 46, 999)
    return calls | {
        "from float64": call(partial(Tensor.to, dtype=dtype), wide),
        "from int64": call(partial(Tensor.to, dtype=dtype), whole - whole.flip(0)),
        "sum as int32": call(partial(torch.sum, dim=0, dtype=torch.int32), x[None]),
    }


def _large_numbers(draw: Draw) -> Calls:
    """Numbers that the tensor's dtype cannot hold, or that it may round once or twice."""
    x, y, z = (t[:512] for t in operands(draw))
    calls = {}
    for n in (1e20, -1e20, 1e-10, *_NEAR_TIES):
        for name in "add mul div eq lt clamp_min clamp_max".split():
            calls[f"{name} {n}"] = call(lambda x, f=name, n=n: getattr(torch, f)(x, n), x)
        calls |= {
            f"clamp {n}": call(partial(torch.clamp, min=-abs(n), max=abs(n)), x),
            f"clamp in place {n}": call(partial(Tensor.clamp_, min=n), x),
            f"hardtanh {n}": call(partial(F.hardtanh, min_val=-abs(n), max_val=abs(n)), x),
            f"leaky_relu {n}": call(partial(F.leaky_relu, negative_slope=n), x),
            f"elu {n}": call(partial(F.elu, alpha=n), x),
            f"softplus {n}": call(partial(F.softplus, threshold=n), x),
            f"alpha {n}": call(partial(torch.add, alpha=n), x, y),
            f"addcmul {n}": call(partial(torch.addcmul, value=n), x, y, z),
            f"addcdiv {n}": call(partial(torch.addcdiv, value=n), x, y, z),
            f"lerp {n}": call(lambda x, y, n=n: x.lerp(y, n), x, y),
            f"nan_to_num {n}": call(partial(torch.nan_to_num, nan=n, posinf=n), x),
        }
    for n in (1e-10, *_NEAR_TIES):
        calls |= {
            f"pow {n}": call(partial(torch.pow, exponent=n), x),
            f"full {n}": call(partial(torch.full_like, fill_value=n), x),
            f"masked_fill {n}": call(lambda x, n=n: x.masked_fill(x > 0, n), x),
            f"where {n}": call(lambda x, n=n: torch.where(x > 0, x, n), x),
            f"pad {n}": call(partial(F.pad, pad=(1, 0), value=n), x),
            f"scatter {n}": call(lambda x, n=n: x.scatter(0, x.argmax()[None], n), x),
        }
    return calls


def _written(name: str, dtype: torch.dtype, *tensors: Tensor) -> Call:
    return call(lambda *x: getattr(torch, name)(*x, out=x[0].new_empty(0, dtype=dtype)), *tensors)


def _other_outputs(draw: Draw) -> Calls:
    """A kernel may compute in the dtype of its output, and not in that of its operands."""
    x, y, _ = (t[:2048] for t in operands(draw))
    wide = spread(torch.float32, "y", len(x))
    other = torch.bfloat16 if x.dtype == torch.float32 else torch.float32
    calls = {}
    for name in "add sub mul div pow maximum fmin eq".split():
        calls[f"{name} into {other}"] = _written(name, other, x, y)
    for name in "exp sqrt reciprocal".split():
        calls[f"{name} into {other}"] = _written(name, other, x)
    for name in "add_ sub_ mul_ div_ pow_".split():
        calls[f"{name} float32"] = call(getattr(Tensor, name), x, wide)
    return calls


def _integer_arithmetic() -> Calls:
    small = torch.tensor([0, 1, -1, 2, 7, -7, 31, 32, 64, 65, 127, -128, 255, 300, 100000])
    extreme = torch.tensor([2**31 - 1, -(2**31), 2**63 - 1, -(2**63)])
    pairs = torch.cartesian_prod(*[torch.cat([small, extreme])] * 2).T.contiguous()
    calls = {}
    for kind in ("uint8", "int8", "int32", "int64"):
        a, b = pairs.to(getattr(torch, kind))
        divisor = b.masked_fill((b == 0) | (b == -1), 3)
        for name in """add sub mul maximum minimum fmax fmin bitwise_and bitwise_or bitwise_xor
            bitwise_left_shift bitwise_right_shift clamp_min pow""".split():
            calls[f"{name} {kind}"] = call(getattr(torch, name), a, b)
            if kind == "int64":
                calls[f"{name} into uint8"] = _written(name, torch.uint8, a, b)
        for name in ("floor_divide", "remainder", "fmod"):
            calls[f"{name} {kind}"] = call(getattr(torch, name), a, divisor)
        for name in "abs neg sign sgn bitwise_not relu sum prod square unique".split():
            calls[f"{name} {kind}"] = call(getattr(torch, name), a)
        for name in ("gcd", "lcm"):
            calls[f"{name} {kind}"] = call(getattr(torch, name), a % 100, b % 100)
        for name in "cumsum cumprod amax cummax cummin".split():
            calls[f"{name} {kind}"] = call(partial(getattr(torch, name), dim=0), b)
        calls |= {
            f"truncating division {kind}": call(
                partial(torch.div, rounding_mode="trunc"), a, divisor
            ),
            f"topk {kind}": call(lambda x: (x.topk(9)[0], x.topk(9, largest=False)[0]), b[:19]),
            f"beside a large number {kind}": call(lambda x: (x > 300, x == 300, x + 300), a),
            f"runs {kind}": call(partial(torch.unique_consecutive, return_counts=True), a),
            f"bincount {kind}": call(torch.bincount, a % 100),
            f"trace {kind}": call(torch.trace, a.view(19, 19)),
            f"histc {kind}": call(partial(torch.histc, bins=7, min=0, max=100), a),
        }
    return calls


def _selections(draw: Draw) -> Calls:
    edges, other, _ = (t[:441] for t in operands(draw))
    calls = {name: call(getattr(torch, name), edges, other) for name in ("fmax", "fmin", "isclose")}
    calls["aminmax"] = call(partial(torch.aminmax, dim=1), draw("x", 9, 50))
    for kind, x in {
        "ties": draw("x", 2, 3, 21, 21).round(),
        "edges": other.view(1, 1, 21, 21),
    }.items():
        pool = partial(F.max_pool2d, kernel_size=3, stride=2, padding=1, return_indices=True)
        calls |= {
            f"max_pool1d {kind}": call(lambda x: F.max_pool1d(x[0], 4, 3, ceil_mode=True), x),
            f"max_pool2d {kind}": call(pool, x),
            f"max_pool2d last {kind}": call(pool, x.to(memory_format=torch.channels_last)),
            f"max_pool3d {kind}": call(lambda x: F.max_pool3d(x[None], (1, 2, 3), 1, 0, 2), x),
            f"adaptive_max_pool2d {kind}": call(lambda x: F.adaptive_max_pool2d(x, 5, True), x),
            f"adaptive_max_pool3d {kind}": call(lambda x: F.adaptive_max_pool3d(x, 4, True), x),
        }
    for mode in ("nearest", "nearest-exact"):
        for shape in ((2, 3, 14), (1, 4, 14, 26), (1, 2, 6, 14, 9)):
            resize = partial(F.interpolate, mode=mode)
            for size in (1, 14, 23, 28, 46, 82):
                calls[f"{mode} {shape} {size}"] = call(
                    partial(resize, size=size), draw("x", *shape)
                )
            for factor in (0.7, 1.05, 1.1, 2, 2.05, 3.3):
                calls[f"{mode} {shape} by {factor}"] = call(
                    partial(resize, scale_factor=factor), draw("x", *shape)
                )
    ranges = ((0, 0), (-1.3, 2.9), (0.1, 1e30))
    for low, high in ranges if edges.dtype == torch.float32 else ():
        calls[f"histc {low} {high}"] = call(
            partial(torch.histc, min=low, max=high), draw("x", 9999)
        )
    return calls


def _updates(draw: Draw) -> Calls:
    """Atomic additions may flush subnormals, or touch the element next to their own."""
    edges, other, _ = (t[:441] for t in operands(draw))
    plain, terms, order = draw("x", 441), draw("terms", 441), torch.arange(441).flip(0)
    calls: Calls = {}
    for kind, (x, i, t) in {
        "plain": (plain, order, terms),
        "edges": (edges, order, other.flip(0)),
        "beside -0": (-torch.zeros_like(plain), order[::2], terms[::2]),
        "repeated": (plain, integers("i", 5, 441), terms),
    }.items():
        calls |= {
            f"index_add {kind}": call(lambda x, i, t: x.index_add(0, i, t), x, i, t),
            f"index_copy {kind}": call(lambda x, i, t: x.index_copy(0, i, t), x, i, t),
            f"scatter {kind}": call(lambda x, i, t: x.scatter(0, i, t), x, i, t),
            f"scatter_add {kind}": call(lambda x, i, t: x.scatter_add(0, i, t), x, i, t),
            f"index_put {kind}": call(lambda x, i, t: x.index_put((i,), t), x, i, t),
            f"index_put adding {kind}": call(lambda x, i, t: x.index_put((i,), t, True), x, i, t),
            f"put {kind}": call(torch.put, x, i, t),
        }
    return calls


def _trained(kind: type[torch.optim.Optimizer], foreach: bool | None, *tensors: Tensor) -> Tensor:
    weight, *gradients = tensors
    optimizer = kind([weight], lr=0.03, weight_decay=0.1, foreach=foreach)  # type: ignore[call-arg]
    for weight.grad in gradients:
        optimizer.step()
    return weight


def _device_dependent(draw: Draw) -> Calls:
    """PyTorch itself takes these apart differently on a GPU."""
    x, w, h = draw("x", 16, 64), draw("w", 2, 256, 64) / 8, draw("h", 16, 64)
    calls = {
        f"{kind.__name__} foreach={foreach}": call(
            partial(_trained, kind, foreach), x, h, h.flip(0)
        )
        for kind in (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop)
        for foreach in (None, False)
    }
    return calls | {
        "lstm_cell": call(lambda x, h, w: torch.lstm_cell(x, [h, h], w[0], w[1]), x, h, w),
        "gru_cell": call(lambda x, h, w: torch.gru_cell(x, h, w[0, :192], w[1, :192]), x, h, w),
        "over a tensor of the host's": call(lambda x: x / torch.tensor(3.0).sqrt(), x),
        "times a tensor of the host's": call(lambda x: x * torch.tensor(0.3), x),
        "sign of a NaN": call(lambda x: ((x * 0) / (x * 0)).signbit(), x),
    }


def product_with_setting(name: str, value: object, a: Tensor, b: Tensor) -> Tensor:
    settings = torch.backends.cuda.matmul
    before = getattr(settings, name)
    setattr(settings, name, value)
    try:
        return a @ b
    finally:
        setattr(settings, name, before)


def _products(draw: Draw) -> Calls:
    a, b = draw("a", 4, 64, 128), draw("b", 4, 128, 64)
    calls = {
        name: call(partial(product_with_setting, name, value), a, b)
        for name, value in (
            ("fp32_precision", "tf32"),
            ("allow_fp16_accumulation", True),
            ("allow_fp16_reduced_precision_reduction", False),
            ("allow_bf16_reduced_precision_reduction", False),
        )
    }
    for heads, rows, depth, columns in ((96, 40, 64, 40), (2, 1500, 64, 1500), (32, 512, 512, 64)):
        calls[f"bmm {heads} {rows} {depth} {columns}"] = call(
            torch.bmm, draw("a", heads, rows, depth), draw("b", heads, depth, columns)
        )
    for lead in ((), (24,), (3, 8), (2, 3, 4), (1, 2, 1, 8)):
        tensors = draw("x", *lead, 128), draw("w", 64, 128), draw("bias", 64)
        calls[f"linear {lead}"] = call(F.linear, *tensors)
        calls[f"linear {lead} into an out"] = call(
            lambda x, w, b: torch.ops.aten.linear.out(x, w, b, out=x.new_empty(0)), *tensors
        )
    ends = torch.tensor([3, 3, 40, 64], dtype=torch.int32)
    return calls | {
        "split": call(F.linear, draw("x", 512, 8192), draw("w", 64, 8192)),
        "a matrix by a batch": call(torch.matmul, a[0], b),
        "a batch by a matrix": call(torch.matmul, a, b[0]),
        "batches that broadcast": call(torch.matmul, a[:, None], b),
        "addmm in place": call(Tensor.addmm_, draw("c", 64, 64), a[0], b[0]),
        "addmm with a row": call(torch.addmm, draw("c", 1, 64), a[0], b[0]),
        "addmm with a column": call(torch.addmm, draw("c", 64, 1), a[0], b[0]),
        "addmm with a number": call(torch.addmm, draw("c", 1), a[0], b[0]),
        "baddbmm with a bias": call(torch.baddbmm, draw("c", 64), a, b),
        "baddbmm with a mask": call(torch.baddbmm, draw("c", 4, 1, 64), a, b),
        "experts": call(lambda a, b, ends: F.grouped_mm(a, b, offs=ends), a[0], b, ends),
        "into a transpose": call(
            lambda a, b: torch.mm(a, b, out=a.new_empty(64, 64).T), a[0], b[0]
        ),
    }


@functools.cache
def edges(dtype: torch.dtype) -> Calls:
    calls = _casts(dtype) | (_integer_arithmetic() if dtype == torch.float32 else {})
    for group in (
        _large_numbers,
        _other_outputs,
        _selections,
        _updates,
        _device_dependent,
        _products,
    ):
        calls |= group(partial(spread, dtype))
    return calls
