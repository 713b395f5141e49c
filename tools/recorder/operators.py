"""A wide sweep of PyTorch's operators, inside and outside the ranges that `as_gpu` knows.

`operators.json` holds a digest of each result as `NAME.DTYPE`.
"""

import functools
import math
from functools import partial

import torch
import torch.nn.functional as F
from tools.recorder.calls import Calls, Draw, call
from tools.recorder.draws import integers, spread
from torch import Tensor

_EDGES = (
    0.0, -0.0, 1, -1, 0.5, 2, -2, 3, 1e-40, -1e-40, 6e-8, 100, -100, 6e4, 3e9, -3e9, 1e19, 3e38,
    math.inf, -math.inf, math.nan,
)  # fmt: skip


def operands(draw: Draw) -> tuple[Tensor, Tensor, Tensor]:
    """The first two begin with every pair of the values at which functions have special cases."""
    x, y, z = (draw(name, 1 << 15) for name in "xyz")
    edges = torch.tensor(_EDGES).to(x.dtype)
    x[: len(edges) ** 2], y[: len(edges) ** 2] = torch.cartesian_prod(edges, edges).T
    return x, y, z


def _functions(draw: Draw) -> Calls:
    x = operands(draw)[0]
    in_torch = """abs ceil cos erf exp exp2 expm1 floor log log10 log1p log2 neg reciprocal round
        rsqrt sigmoid sign sin sqrt square tanh trunc nan_to_num"""
    in_functional = """elu gelu glu hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu
        relu6 selu silu softplus softsign tanhshrink"""
    calls = {name: call(getattr(torch, name), x) for name in in_torch.split()}
    calls |= {name: call(getattr(F, name), x) for name in in_functional.split()}
    for exponent in (0, 1, 2, 3, 4, 0.5, -0.5, -1, -2, 1.7, -0.3):
        calls[f"pow {exponent}"] = call(partial(torch.pow, exponent=exponent), x)
    for name in ("int64", "int32", "int8", "uint8", "bool", "bfloat16", "float16"):
        calls[f"to {name}"] = call(partial(Tensor.to, dtype=getattr(torch, name)), x)
    return calls | {
        "softplus beta": call(lambda x: F.softplus(x, 0.7, 3), x),
        "exp in place": call(lambda x: x.view(64, -1).T.exp_(), x),
        "log of integers": call(torch.log, integers("n", 5000, 999)),
        "arange": call(lambda x: torch.arange(0.3, 99, 0.07, dtype=x.dtype, device=x.device), x),
        "arange whole": call(lambda x: torch.arange(3000, dtype=x.dtype, device=x.device), x),
        "linspace": call(lambda x: torch.linspace(0.3, 7.1, 301, device=x.device), x),
        "frequencies": call(lambda x: 1 / 1e4 ** (torch.arange(0, 96, 2, device=x.device) / 96), x),
    }


def _arithmetic(draw: Draw) -> Calls:
    x, y, z = operands(draw)
    pairs = "add sub mul div pow maximum minimum copysign eq lt clamp_min clamp_max"
    calls = {name: call(getattr(torch, name), x, y) for name in pairs.split()}
    for name in "add sub rsub mul div eq ge clamp_min clamp_max".split():
        function = getattr(torch, name)
        for number in (0, 0.3):
            calls[f"{name} {number}"] = call(lambda x, f=function, n=number: f(x, n), x)
    for name in ("add", "sub", "mul", "div"):
        function = getattr(torch, name)
        calls[f"{name} float32"] = call(function, x, spread(torch.float32, "y", len(x)))
        calls[f"{name} no axes"] = call(function, x, torch.tensor(0.3))
        calls[f"{name} integers"] = call(function, x, integers("n", 999, len(x)))
        calls[f"{name} number first"] = call(partial(function, 0.3), x)
        calls[f"{name} in place"] = call(lambda x, f=f"{name}_": getattr(x, f)(1.7), x)
    return calls | {
        "add alpha": call(partial(torch.add, alpha=0.3), x, y),
        "add number alpha": call(lambda x: torch.add(x, 1.7, alpha=0.3), x),
        "rsub alpha": call(lambda x: torch.rsub(x, 1.7, alpha=0.3), x),
        "number over": call(lambda x: 1.7 / x, x),
        "integers over number": call(lambda n: n / 7, integers("n", 9999, 999)),
        "power of number": call(lambda x: 1.7**x, x),
        "power of magnitudes": call(lambda x, y: (x.abs() * 9) ** (y * 3), x, y),
        "addcmul": call(torch.addcmul, x, y, z),
        "addcmul value": call(partial(torch.addcmul, value=0.3), x, y, z),
        "addcdiv": call(torch.addcdiv, x, y, z),
        "addcdiv value": call(partial(torch.addcdiv, value=0.3), x, y, z),
        "lerp": call(torch.lerp, x, y, z),
        "lerp number": call(lambda x, y: x.lerp(y, 0.7), x, y),
        "clamp": call(lambda x: x.clamp(-0.3, 1.7), x),
        "where": call(lambda x, y: torch.where(x > y, x, 0.3), x, y),
        "masked_fill": call(lambda x, y: x.masked_fill(x > y, 0.3), x, y),
    }


_ROWS = (
    (1, 300), (3, 2), (5, 31), (15, 576), (16, 5), (17, 100), (64, 64), (300, 128), (33, 1000),
    (16, 1001), (600, 250), (20, 2048), (16, 4096), (16, 8160), (16, 9000), (20000, 24),
)  # fmt: skip
_COLUMNS = (
    (2, 3, 40), (37, 8, 256), (1, 63, 512), (9, 17, 3), (5, 50, 7), (4, 64, 64), (2, 300, 33),
    (20, 9, 1),
)  # fmt: skip


def _reductions(draw: Draw) -> Calls:
    calls = {}
    for shape in (*_ROWS, *_COLUMNS):
        x = draw("x", *shape)
        for name in ("sum", "mean", "cumsum", "softmax", "log_softmax", "logsumexp"):
            calls[f"{name} {shape}"] = call(partial(getattr(torch, name), dim=1), x)
        if len(shape) == 2:
            w, b = draw("w", shape[1]), draw("b", shape[1])
            calls[f"rms_norm {shape}"] = call(lambda x, w: F.rms_norm(x, w.shape, w), x, w)
            calls[f"layer_norm {shape}"] = call(
                lambda x, w, b: F.layer_norm(x, w.shape, w, b), x, w, b
            )
    x, w = draw("x", 40, 6, 48), draw("w", 48)
    for name in ("sum", "mean", "var", "std", "amax", "amin"):
        for dim in ((0, 1), (1, 2), (0, 2), (0, 1, 2)):
            calls[f"{name} over {dim}"] = call(partial(getattr(torch, name), dim=dim), x)
    return calls | {
        "sum transposed": call(lambda x: x.mT.sum(-1), x),
        "sum sliced": call(lambda x: x[..., :30].sum(-1), x),
        "sum widened": call(lambda x: x.view(40, -1).sum(-1, dtype=torch.float32), x),
        "softmax widened": call(lambda x: x.softmax(-1, dtype=torch.float32), x),
        "softmax masked": call(lambda x: x.masked_fill(x > 1, -math.inf).softmax(-1), x),
        "rms_norm bare": call(lambda x: F.rms_norm(x / 512, [6, 48]), x),
        "layer_norm bare": call(lambda x: F.layer_norm(x, [6, 48]), x),
        "layer_norm weight": call(lambda x, w: F.layer_norm(x, [48], w), x, w),
        "layer_norm bias": call(lambda x, w: F.layer_norm(x, [48], None, w), x, w),
        "normalize": call(partial(F.normalize, dim=-1), x),
        "cross_entropy": call(F.cross_entropy, x[:, 0], integers("t", 48, 40)),
        "cross_entropy by row": call(
            partial(F.cross_entropy, reduction="none"), x[:, 0], integers("t", 48, 40)
        ),
    }


_PRODUCTS = (
    (1, 64, 300), (1, 576, 1536), (1, 1536, 576), (2, 100, 1), (7, 33, 5), (16, 1536, 64),
    (37, 200, 96), (40, 1024, 40), (130, 77, 259), (4, 4096, 256), (512, 2048, 64),
)  # fmt: skip


def _products(draw: Draw) -> Calls:
    calls = {}
    for rows, depth, columns in _PRODUCTS:
        a, w, b = draw("a", 2, rows, depth), draw("w", 2, columns, depth), draw("b", columns)
        shape = (rows, depth, columns)
        calls[f"linear {shape}"] = call(F.linear, a[0], w[0])
        calls[f"linear bias {shape}"] = call(F.linear, a[:1], w[0], b)
        calls[f"addmm {shape}"] = call(torch.addmm, b, a[0], w[0].T.contiguous())
        calls[f"bmm {shape}"] = call(torch.bmm, a, w.mT.contiguous())
        calls[f"bmm transposed {shape}"] = call(lambda a, w: a @ w.mT, a, w)
    a, b, c = draw("a", 3, 40, 64), draw("b", 3, 64, 48), draw("c", 3, 40, 48)
    x, bias = draw("x", 2, 64, 50), draw("bias", 64)
    for width in (2, 3, 4, 7):
        depthwise = partial(F.conv1d, padding=width - 1, groups=64)
        calls[f"depthwise {width}"] = call(depthwise, x, draw("k", 64, 1, width))
        calls[f"depthwise bias {width}"] = call(depthwise, x, draw("k", 64, 1, width), bias)
    return calls | {
        "linear transposed": call(lambda x, w, b: F.linear(x.mT, w, b), x, a[0], bias[:40]),
        "baddbmm": call(torch.baddbmm, c, a, b),
        "baddbmm alpha": call(partial(torch.baddbmm, beta=0, alpha=0.3), c, a, b),
        "baddbmm both": call(partial(torch.baddbmm, beta=1.7, alpha=0.3), c, a, b),
        "addmm matrix": call(torch.addmm, c[0], a[0], b[0]),
        "einsum": call(partial(torch.einsum, "bik,bkj->ibj"), a, b),
        "mv": call(torch.mv, a[0], bias),
        "dot": call(torch.dot, a[0, 0], bias),
        "conv1d": call(partial(F.conv1d, stride=2, groups=2), x, draw("k", 6, 32, 3), bias[:6]),
        "conv2d": call(partial(F.conv2d, padding=1, dilation=2), x[None], draw("k", 5, 2, 3, 2)),
        "attention": call(partial(F.scaled_dot_product_attention, is_causal=True), a, a / 2, c),
    }


def _orderings(draw: Draw) -> Calls:
    calls: Calls = {}
    for name, x in (
        ("distinct", integers("p", 1 << 16, 9, 200).argsort(stable=True).to(draw("x", 1).dtype)),
        ("ties", draw("x", 9, 200).round()),
        ("short ties", draw("x", 9, 20).round()),
        ("long", draw("x", 2, 9000)),
        ("edges", operands(draw)[1][:400].view(4, 100)),
    ):
        calls |= {
            f"sort {name}": call(torch.sort, x),
            f"sort descending {name}": call(partial(torch.sort, descending=True, stable=True), x),
            f"topk {name}": call(partial(torch.topk, k=5), x),
            f"topk smallest {name}": call(partial(torch.topk, k=2, dim=0, largest=False), x),
            f"max {name}": call(partial(torch.max, dim=-1), x),
            f"argmin {name}": call(partial(torch.argmin, dim=-1), x),
        }
    x, terms = draw("x", 30, 16), draw("terms", 20, 16)
    for name, rows in (("distinct", torch.arange(20).flip(0)), ("repeated", integers("i", 5, 20))):
        calls |= {
            f"index_add {name}": call(lambda x, i, t: x.index_add_(0, i, t), x, rows, terms),
            f"index_put {name}": call(lambda x, i, t: x.index_put_((i,), t, True), x, rows, terms),
            f"scatter_add {name}": call(
                lambda x, i, t: x.scatter_add(0, i[:, None].expand_as(t), t), x, rows, terms
            ),
        }
    return calls | {"histc": call(lambda n: n.float().histc(64, 0, 63), integers("n", 64, 999))}


@functools.cache
def operators(dtype: torch.dtype) -> Calls:
    draw = partial(spread, dtype)
    calls: Calls = {}
    for group in (_functions, _arithmetic, _reductions, _products, _orderings):
        calls |= group(draw)
    return calls
