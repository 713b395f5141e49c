"""Functions of one value, in the formulas of PyTorch's CUDA kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lastbit._torch.as_gpu.operands import apply, floating, require_float
from lastbit._torch.as_gpu.table import Note, Replacement, replaces


def _calling(function: str) -> Replacement:
    return lambda note, x: apply(function, floating(x))


for _name in "cos erf exp expm1 log log1p log2 sigmoid silu sin sqrt tanh".split():
    replaces(_name)(_calling(f"{_name}_precise"))
replaces("rsqrt")(_calling("rsqrt_approx"))
replaces("exp2")(_calling("ex2_approx"))


@replaces("gelu")
def gelu(note: Note, x: Tensor, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: approximate: expected 'none' or 'tanh', got {approximate!r}")
    require_float(x.dtype)
    return apply("gelu_tanh_precise" if approximate == "tanh" else "gelu_precise", x)


def _in_float32(formula: Callable[..., Tensor]) -> Replacement:
    """The result is rounded once, at the end."""

    def replacement(note: Note, x: Tensor, *args: Any) -> Tensor:
        return formula(x.float(), *args).to(require_float(x.dtype))

    return replacement


def _log_one_plus_exp(x: Tensor) -> Tensor:
    return apply("log1p_precise", apply("exp_precise", x))


@replaces("softplus")
def softplus(note: Note, x: Tensor, beta: Any = 1, threshold: Any = 20) -> Tensor:
    dtype = require_float(x.dtype)
    if beta == 1 and threshold == 20:
        return apply("softplus_precise", x)
    scaled = x.float() * beta
    smooth = _log_one_plus_exp(scaled) / scaled.new_tensor(beta)
    return torch.where(scaled > threshold, x, smooth.to(dtype))


@replaces("log10")
def log10(note: Note, x: Tensor) -> Tensor:
    x = floating(x)
    return (apply("log_precise", x.float()) * 0.4342944819032518).to(x.dtype)


@replaces("log_sigmoid_forward")
def log_sigmoid(note: Note, x: Tensor) -> tuple[Tensor, Tensor]:
    dtype, wide = require_float(x.dtype), x.float()
    small = apply("exp_precise", -wide.abs())
    y = torch.where(wide < 0, wide, 0) - apply("log1p_precise", small)
    # The CPU's backward kernel reads the second result.
    return y.to(dtype), small.to(dtype).contiguous() if x.is_cpu else x.new_empty(0)


@replaces("mish")
@_in_float32
def mish(x: Tensor) -> Tensor:
    return x * apply("tanh_precise", _log_one_plus_exp(x))


@replaces("elu")
@_in_float32
def elu(x: Tensor, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Tensor:
    negative = apply("expm1_precise", x * input_scale) * (x.new_tensor(alpha) * scale)
    return torch.where(x > 0, x * scale, negative)


@replaces("leaky_relu")
@_in_float32
def leaky_relu(x: Tensor, slope: Any = 0.01) -> Tensor:
    return torch.where(x > 0, x, x * slope)


@replaces("hardsigmoid")
@_in_float32
def hardsigmoid(x: Tensor) -> Tensor:
    return (x + 3).clamp(0, 6) * (1 / 6)


@replaces("hardswish")
@_in_float32
def hardswish(x: Tensor) -> Tensor:
    return x * (x + 3).clamp(0, 6) * (1 / 6)


@replaces("glu")
@_in_float32
def glu(x: Tensor, dim: int = -1) -> Tensor:
    value, gate = x.unflatten(dim, (2, x.shape[dim] // 2)).unbind(dim % x.ndim)
    return value * apply("sigmoid_precise", gate)
