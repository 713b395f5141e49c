"""Layers of image and speech models, and calls under autocast. `layers.json` has the digests."""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from tools.recorder.calls import Calls, Draw, call
from tools.recorder.draws import integers, spread
from torch import Tensor


def _channels_last(x: Tensor) -> Tensor:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    return x.contiguous(memory_format=formats[x.ndim])


def _in_each_layout(name: str, function: Callable[..., Any], x: Tensor, *others: Tensor) -> Calls:
    calls = {name: call(function, x, *others)}
    if x.ndim > 3:
        calls[f"{name} channels last"] = call(function, _channels_last(x), *others)
    return calls


def _pooling(draw: Draw) -> Calls:
    line, image, film = draw("x", 2, 4, 37), draw("x", 1, 4, 13, 17), draw("x", 1, 4, 5, 7, 9)
    calls: Calls = {}
    for rank, x in enumerate((line, image, film), 1):
        plain, adaptive = (getattr(F, f"{kind}avg_pool{rank}d") for kind in ("", "adaptive_"))
        padded = partial(plain, kernel_size=3, stride=2, padding=1, ceil_mode=True)
        pools = {
            "avg_pool": partial(plain, kernel_size=3),
            "padded avg_pool": padded,
            "avg_pool of the inside": partial(padded, count_include_pad=False),
            "adaptive_avg_pool": partial(adaptive, output_size=(3, 4, 5)[-rank:]),
            "global avg_pool": partial(adaptive, output_size=1),
        }
        for name, pool in pools.items():
            calls |= _in_each_layout(f"{name} {rank}", pool, x)
    return calls


def _resizing(draw: Draw) -> Calls:
    line, image, film = draw("x", 1, 2, 37), draw("x", 1, 2, 9, 11), draw("x", 1, 2, 3, 4, 5)
    modes = {"linear": line, "bilinear": image, "bicubic": image, "trilinear": film}
    calls: Calls = {}
    for mode, x in modes.items():
        resize, rank = partial(F.interpolate, mode=mode), x.ndim - 2
        ways = {
            "up": partial(resize, size=(4, 13, 14)[-rank:]),
            "down": partial(resize, size=(2, 4, 7)[-rank:]),
            "corners": partial(resize, size=(4, 7, 14)[-rank:], align_corners=True),
            "factor": partial(resize, scale_factor=1.3),
        }
        if rank == 2:
            ways |= {f"smooth {way}": partial(ways[way], antialias=True) for way in ("up", "down")}
        for way, function in ways.items():
            calls[f"{mode} {way}"] = call(function, x)
        if rank == 2:
            calls[f"{mode} channels last"] = call(
                ways["down"], _channels_last(draw("x", 1, 16, 9, 9))
            )
    return calls


def _norms(draw: Draw) -> Calls:
    mean, weight, bias = (draw(name, 16) for name in ("mean", "weight", "bias"))
    narrow = (mean, draw("variance", 16).abs() + 0.125, weight, bias)
    calls: Calls = {}
    for x in (draw("x", 12, 16), draw("x", 2, 16, 7), draw("x", 2, 16, 3, 3)):
        for name, tensors in {
            "": narrow,
            " without weights": narrow[:2],
            " with float32 weights": [t.float() for t in narrow],
        }.items():
            calls |= _in_each_layout(f"batch_norm {x.ndim}{name}", F.batch_norm, x, *tensors)
        learning = partial(F.batch_norm, training=True)
        calls[f"training batch_norm {x.ndim}"] = call(learning, x, *narrow)
        grouped = lambda x, weight, bias: F.group_norm(x, 4, weight, bias)  # noqa: E731
        calls |= _in_each_layout(f"group_norm {x.ndim}", grouped, x, weight, bias)
    weights = draw("v", 8, 6, 5), draw("g", 8, 1, 1), draw("g", 1, 1, 5)
    calls["weight_norm 0"] = call(partial(torch._weight_norm, dim=0), *weights[:2])
    calls["weight_norm 2"] = call(partial(torch._weight_norm, dim=2), *weights[::2])
    return calls


def _at_real_sizes(draw: Draw) -> Calls:
    calls: Calls = {}
    for shape in ((2, 64, 28, 28), (1, 384, 7, 7), (1, 3, 101, 67), (70, 8, 1, 1)):
        x, channels = draw("x", *shape), shape[1]
        mean, weight, bias = (draw(name, channels) for name in ("mean", "weight", "bias"))
        narrow = (mean, draw("variance", channels).abs() + 0.125, weight, bias)
        wide = [t.float() for t in narrow]
        calls |= _in_each_layout(f"batch_norm {shape}", F.batch_norm, x, *narrow)
        calls |= _in_each_layout(f"batch_norm {shape} float32 weights", F.batch_norm, x, *wide)
        for name, function in {
            "avg_pool": partial(F.avg_pool2d, kernel_size=7, stride=2, padding=3),
            "adaptive_avg_pool": partial(F.adaptive_avg_pool2d, output_size=(6, 7)),
            "bilinear": partial(F.interpolate, size=(16, 41), mode="bilinear"),
            "bilinear doubling": partial(F.interpolate, scale_factor=2, mode="bilinear"),
            "bicubic": partial(F.interpolate, size=(16, 41), mode="bicubic"),
        }.items():
            calls |= _in_each_layout(f"{name} {shape}", function, x)
    return calls


def _autocast(draw: Draw) -> Calls:
    x, w, b = draw("x", 16, 16), draw("w", 16, 16), draw("b", 16)
    labels = integers("labels", 16, 16)
    functions: dict[str, Callable[..., Any]] = {
        "linear": F.linear,
        "matmul": lambda x, w, b: x @ w,
        "addmm": lambda x, w, b: torch.addmm(b, x, w),
        "einsum": lambda x, w, b: torch.einsum("ik,jk->ij", x, w),
        "softmax": lambda x, w, b: (F.softmax(x, -1), x.log_softmax(-1)),
        "layer_norm": lambda x, w, b: F.layer_norm(x, [16], w[0], b),
        "rms_norm": lambda x, w, b: F.rms_norm(x, [16], b, 1e-5),
        "group_norm": lambda x, w, b: F.group_norm(x[None], 4, w[0], b),
        "functions": lambda x, w, b: (x.exp(), x**2, F.softplus(x), F.gelu(x), x.abs().rsqrt()),
        "sums": lambda x, w, b: (x.sum(-1), x.mean(-1), x.cumsum(-1), x.sum(-1, dtype=x.dtype)),
        "norm": lambda x, w, b: (x.norm(dim=-1), F.normalize(x)),
        "mixed": lambda x, w, b: (torch.addcmul(x, w.float(), b), torch.cat([x, w.float()])),
        "resize": lambda x, w, b: F.interpolate(x[None, None], size=(5, 5), mode="bilinear"),
        "nearest": lambda x, w, b: F.interpolate(x[None, None], size=(5, 5)),
        "pool": lambda x, w, b: (F.avg_pool2d(x[None], 2), F.max_pool2d(x[None], 2)),
        "loss": lambda x, w, b: F.cross_entropy(x, labels.to(x.device), reduction="none"),
        "attention": lambda x, w, b: F.scaled_dot_product_attention(*[x[None, None]] * 3),
    }

    def under(dtype: torch.dtype, function: Callable[..., Any], *tensors: Tensor) -> Any:
        with torch.autocast(tensors[0].device.type, dtype):
            return function(*tensors)

    dtype = torch.float16 if x.dtype == torch.float16 else torch.bfloat16
    return {
        f"autocast {name}": call(partial(under, dtype, function), x, w, b)
        for name, function in functions.items()
    }


def layers(dtype: torch.dtype) -> Calls:
    draw = functools.partial(spread, dtype)
    return _pooling(draw) | _resizing(draw) | _norms(draw) | _at_real_sizes(draw) | _autocast(draw)
