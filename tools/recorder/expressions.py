"""The calls in `expressions.safetensors`, which holds each result as `NAME.DTYPE`."""

import functools

import torch
import torch.nn.functional as F
from tools.recorder.calls import Call, call
from tools.recorder.draws import spread
from torch import Tensor

ROWS, WIDTH = 16, 200


def _unit(x: Tensor) -> Tensor:
    """RMSNorm as transformers writes it."""
    variance = x.float().pow(2).mean(-1, keepdim=True)
    return x.float() * torch.rsqrt(variance + 1e-6)


def expressions(dtype: torch.dtype) -> dict[str, Call]:
    draw = functools.partial(spread, dtype)
    x, z, wide = draw("x", ROWS, WIDTH), draw("z", ROWS, WIDTH), draw("wide", ROWS, 8 * WIDTH)
    w, b = draw("w", WIDTH), draw("b", WIDTH)
    calls = {
        name: call(getattr(torch, name), x)
        for name in ("exp", "sin", "cos", "tanh", "erf", "sigmoid")
    }
    calls |= {name: call(getattr(F, name), x) for name in ("silu", "softplus", "gelu")}
    calls |= {
        name: call(getattr(torch, name), x.abs()) for name in ("log", "log1p", "sqrt", "rsqrt")
    }
    calls |= {
        "gelu_tanh": call(functools.partial(F.gelu, approximate="tanh"), x),
        "python_scalars": call(lambda x: x.mul(0.3).add(0.7).div(1.7), x),
        "divide": call(torch.div, x, z),
        "sum": call(functools.partial(torch.sum, dim=-1), x),
        "mean_of_short_rows": call(functools.partial(torch.mean, dim=-1), x[:, :50].contiguous()),
        "softmax": call(functools.partial(torch.softmax, dim=-1), x),
        "rms_norm": call(lambda x, w: F.rms_norm(x, [WIDTH], w, eps=1e-5), x, w),
        "layer_norm": call(lambda x, w, b: F.layer_norm(x, [WIDTH], w, b), x, w, b),
        "wide_sum": call(lambda x: x.mul(x).sum(-1, dtype=torch.float32), wide),
        "wide_rms_norm": call(lambda x: F.rms_norm(x, [8 * WIDTH], x[0], eps=1e-5)[:, :8], wide),
        "wide_layer_norm": call(lambda x: F.layer_norm(x, [8 * WIDTH], *x[:2])[:, :8], wide),
        "llama_norm": call(lambda x, w: _unit(x).to(dtype) * w, x, w),
        "gemma_norm": call(lambda x, w: _unit(x).mul(w.float() + 1).to(dtype), x, w),
        "norm_then_gate": call(
            lambda x, w, z: (_unit(x).to(dtype) * w).mul(F.silu(z.float())).to(dtype), x, w, z
        ),
        "gate_then_norm": call(lambda x, w, z: _unit(x * F.silu(z.float())).to(dtype) * w, x, w, z),
        "bmm": call(torch.bmm, draw("p", 3, 37, 64), draw("q", 3, 64, 37)),
        "depthwise": call(
            functools.partial(F.conv1d, padding=3, groups=WIDTH),
            x.T.contiguous()[None],
            draw("k", WIDTH, 1, 4),
            b,
        ),
    }
    if dtype != torch.float32:
        calls["linear"] = call(F.linear, x, draw("m", 96, WIDTH))
        calls["linear_bias"] = call(F.linear, x, draw("m", 96, WIDTH), draw("c", 96))
    return calls
