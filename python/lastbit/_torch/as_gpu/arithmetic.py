"""Arithmetic, where the CPU and the GPU differ on numbers, on fused operations and on zeros."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lastbit._functions import power as power_kernel
from lastbit._torch.as_gpu.operands import (
    FLOATS,
    apply,
    are_alike,
    cast,
    combine,
    fma,
    in_dtype,
    is_integral,
    require_float,
    result_dtype,
)
from lastbit._torch.as_gpu.origins import HOST_SCALARS
from lastbit._torch.as_gpu.rehearsal import with_small_numbers
from lastbit._torch.as_gpu.table import Note, Replacement, Unknown, replaces


def _promoted(note: Note, dtype: torch.dtype, *operands: Any) -> list[Any]:
    """A tensor without axes counts as one on the GPU, and not as a number."""
    if dtype.is_complex:
        raise Unknown(f"in {dtype}")
    tensors = [x for x in operands if isinstance(x, Tensor)]
    device = next((x.device for x in tensors if not x.is_cpu), tensors[0].device)
    if any(x.device != device and x.ndim == 0 for x in tensors):
        note("a CPU tensor without axes among CUDA tensors")
    elif any(x in HOST_SCALARS for x in tensors) and any(x.ndim for x in tensors):
        note("a tensor without axes or a device, which beside a GPU counts as a number")
    return [
        cast(x if x.ndim else x.to(device), dtype) if isinstance(x, Tensor) else x for x in operands
    ]


def _with_tensor(a: Any, b: Any) -> Any:
    """`a`, as a tensor if neither is one."""
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return a
    return torch.tensor(a, dtype=torch.result_type(a, b))


@replaces("add.Tensor", "add.Scalar", rehearsal=with_small_numbers)
def add(note: Note, a: Any, b: Any, alpha: Any = 1) -> Tensor | None:
    if alpha == 1 and are_alike(a, b):
        return None
    dtype = torch.result_type(a, b)
    if is_integral(dtype):
        return None
    a, b = _promoted(note, dtype, _with_tensor(a, b), b)
    if abs(alpha) != 1:
        return fma(require_float(dtype), alpha, b, a)
    if dtype.itemsize == 2 and not are_alike(a, b):
        a, b = (x.float() if isinstance(x, Tensor) else x for x in (a, b))
    return (a + b if alpha == 1 else a - b).to(dtype)


@replaces("sub.Tensor", "sub.Scalar", rehearsal=with_small_numbers)
def sub(note: Note, a: Any, b: Any, alpha: Any = 1) -> Tensor | None:
    return None if alpha == 1 and are_alike(a, b) else add(note, a, b, -alpha)


@replaces("rsub.Tensor", "rsub.Scalar", rehearsal=with_small_numbers)
def rsub(note: Note, a: Any, b: Any, alpha: Any = 1) -> Tensor | None:
    return sub(note, b, a, alpha)


@replaces("mul.Tensor", "mul.Scalar")
def mul(note: Note, a: Any, b: Any) -> Tensor | None:
    if are_alike(a, b) or (type(b) in (int, float) and getattr(a, "dtype", None) in FLOATS):
        return None  # The CPU too keeps a number on the right in float32.
    dtype = torch.result_type(a, b)
    if is_integral(dtype):
        return None
    a, b = _promoted(note, dtype, _with_tensor(a, b), b)
    return a * b if isinstance(a, Tensor) else b * a


@replaces("div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode")
def div(note: Note, a: Any, b: Any, rounding_mode: str | None = None) -> Tensor | None:
    dtype = torch.result_type(a, b)
    if rounding_mode is not None:
        if is_integral(dtype):
            return None
        raise Unknown(f"with a rounding_mode in {dtype}")
    dtype = torch.get_default_dtype() if is_integral(dtype) else dtype
    a, b = _promoted(note, dtype, _with_tensor(a, b), b)
    if not isinstance(b, Tensor):
        return a * (1 / b if b else math.copysign(math.inf, b))
    return (a if isinstance(a, Tensor) else b.new_tensor(a)) / b


@replaces("reciprocal")
def reciprocal(note: Note, x: Tensor) -> None:
    if x.is_complex():
        raise Unknown(f"in {x.dtype}")


@replaces("round")
def round_to_integer(note: Note, x: Tensor) -> None:
    """Exact, unlike the overload with decimals."""


def _common_float(note: Note, *tensors: Tensor) -> tuple[torch.dtype, list[Tensor]]:
    dtype = require_float(result_dtype(*tensors))
    return dtype, _promoted(note, dtype, *tensors)


@replaces("addcmul")
def addcmul(note: Note, x: Tensor, a: Tensor, b: Tensor, value: Any = 1) -> Tensor | None:
    if all(is_integral(t.dtype) for t in (x, a, b)):
        return None
    dtype, (x, a, b) = _common_float(note, x, a, b)
    return fma(dtype, a, b, x) if value == 1 else fma(dtype, value, a.float() * b.float(), x)


@replaces("addcdiv")
def addcdiv(note: Note, x: Tensor, a: Tensor, b: Tensor, value: Any = 1) -> Tensor:
    dtype, (x, a, b) = _common_float(note, x, a, b)
    return fma(dtype, value, a.float() / b.float(), x)


@replaces("lerp.Scalar", "lerp.Tensor")
def lerp(note: Note, start: Tensor, end: Tensor, weight: Any) -> Tensor:
    dtype, (start, end) = _common_float(note, start, end)
    if isinstance(weight, Tensor):
        weight = _promoted(note, dtype, weight, start)[0].float()
    else:
        weight = start.new_tensor(weight, dtype=torch.float32)
    span = end.float() - start.float()
    from_start, from_end = fma(dtype, weight, span, start), fma(dtype, -span, 1 - weight, end)
    return torch.where(weight.abs() < 0.5, from_start, from_end)


@replaces("pow.Tensor_Scalar")
def power_of_tensor(note: Note, x: Tensor, exponent: Any) -> Tensor | None:
    dtype = torch.result_type(x, exponent)
    if is_integral(dtype) or (exponent in (0, 1, 2) and x.dtype == torch.float64):
        return None
    x = x.to(require_float(dtype))
    if exponent in (0, 1):
        return x.clone() if exponent else torch.ones_like(x)
    if exponent in (0.5, -0.5):
        return apply("sqrt_precise" if exponent > 0 else "rsqrt_approx", x)
    if exponent == -1:
        return x.reciprocal()
    exponent = exponent if exponent == 2 else in_dtype(exponent, dtype)
    if exponent in (2, 3, -2):
        square = x * x
        return square if exponent == 2 else square * x if exponent == 3 else square.reciprocal()
    return combine(power_kernel, dtype, x, exponent)


@replaces("pow.Tensor_Tensor", "pow.Scalar")
def power(note: Note, base: Any, exponent: Tensor) -> Tensor | None:
    dtype = torch.result_type(base, exponent)
    if is_integral(dtype):
        return None
    base, exponent = _promoted(note, require_float(dtype), base, exponent)
    return combine(
        power_kernel, dtype, base if isinstance(base, Tensor) else in_dtype(base, dtype), exponent
    )


def _extreme(select: Callable[[Tensor, Tensor], Tensor], is_largest: bool) -> Replacement:
    """The GPU orders -0 below +0. The CPU returns one operand or the other, by vector width."""

    def replacement(note: Note, a: Tensor, b: Tensor) -> Tensor | None:
        dtype = torch.result_type(a, b)
        if is_integral(dtype):
            return None
        a, b = _promoted(note, dtype, a, b)
        return torch.where((a == 0) & (b == 0), a + b if is_largest else -(-a - b), select(a, b))

    return replacement


maximum = replaces("maximum")(_extreme(torch.maximum, is_largest=True))
minimum = replaces("minimum")(_extreme(torch.minimum, is_largest=False))
replaces("fmax")(_extreme(torch.fmax, is_largest=True))
replaces("fmin")(_extreme(torch.fmin, is_largest=False))


@replaces("clamp.Tensor", "clamp_min.Tensor")
@replaces("clamp", "clamp_min", rehearsal=with_small_numbers)
def clamp(note: Note, x: Tensor, min: Any = None, max: Any = None) -> Tensor | None:
    bounds = [bound for bound in (min, max) if bound is not None]
    dtype = result_dtype(x, *bounds)
    if is_integral(dtype) or not bounds:
        return None
    if not isinstance(bounds[0], Tensor):
        if dtype.itemsize > 2 and all(abs(bound) > 2**-126 for bound in bounds):
            return None
        wide = torch.float32 if dtype.itemsize == 2 else dtype
        min, max = (n if n is None else x.new_tensor(n, dtype=wide).to(dtype) for n in (min, max))
    x = cast(x, dtype)
    x = x if min is None else maximum(note, x, cast(min, dtype))
    return x if max is None else minimum(note, x, cast(max, dtype))


@replaces("clamp_max.Tensor")
@replaces("clamp_max", rehearsal=with_small_numbers)
def clamp_max(note: Note, x: Tensor, max: Any) -> Tensor | None:
    return clamp(note, x, None, max)


@replaces("hardtanh", rehearsal=with_small_numbers)
def hardtanh(note: Note, x: Tensor, min_val: Any = -1, max_val: Any = 1) -> Tensor | None:
    return clamp(note, x, min_val, max_val) if x.is_floating_point() else None


@replaces("relu")
def relu(note: Note, x: Tensor) -> Tensor | None:
    return x.relu().add_(0.0) if x.is_floating_point() else None


@replaces("arange.start_step", "arange.start", rehearsal=None)
def arange(note: Note, start: Any, end: Any, step: Any = 1, **options: Any) -> Tensor:
    stock = torch.arange(start, end, step, **options)
    if is_integral(stock.dtype) and (start % 1 or end % 1 or step % 1):
        note.varies("integers from fractions, whose number depends on PyTorch's version")
    if is_integral(stock.dtype) or (stock.dtype == torch.float64 and start % 1 == step % 1 == 0):
        return stock
    steps = torch.arange(len(stock), device=stock.device).float()
    return fma(require_float(stock.dtype), step, steps, start)


@replaces("arange", rehearsal=None)
def arange_from_zero(note: Note, end: Any, **options: Any) -> Tensor:
    return arange(note, 0, end, **options)


@replaces("linspace", rehearsal=None)
def linspace(note: Note, start: Any, end: Any, steps: int, **options: Any) -> Tensor:
    stock = torch.linspace(start, end, steps, **options)
    if stock.dtype != torch.float32:
        raise Unknown(f"in {stock.dtype}")
    if steps < 2:
        return stock
    index = torch.arange(steps, device=stock.device).float()
    step = (stock.new_tensor(end) - stock.new_tensor(start)) / stock.new_tensor(steps - 1)
    rising, falling = (
        fma(stock.dtype, step, index, start),
        fma(stock.dtype, -step, index.flip(0), end),
    )
    return torch.where(index < steps // 2, rising, falling)
