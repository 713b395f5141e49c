"""Brings PyTorch's operands, of any dtype and rank, to lastbit's kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import lastbit
from lastbit._torch.as_gpu.table import Unknown

FLOATS = (torch.float32, torch.bfloat16, torch.float16)
MAX_RANK = 6


def is_integral(dtype: torch.dtype) -> bool:
    return not dtype.is_floating_point and not dtype.is_complex


def require_float(dtype: torch.dtype) -> torch.dtype:
    if dtype not in FLOATS:
        raise Unknown(f"in {dtype}")
    return dtype


def are_alike(a: Any, b: Any) -> bool:
    """Whether an operation on the two is IEEE's on every device."""
    return (
        isinstance(a, Tensor)
        and isinstance(b, Tensor)
        and a.dtype == b.dtype
        and a.is_cpu == b.is_cpu
        and not a.dtype.is_complex
    )


def floating(x: Tensor) -> Tensor:
    """As the functions of real numbers take it: integers become floats."""
    if x.dtype not in FLOATS:
        x = x.to(require_float(torch.get_default_dtype() if is_integral(x.dtype) else x.dtype))
    return x.resolve_neg() if x.is_neg() else x


def axis_of(x: Tensor, dim: int) -> int:
    rank = max(x.ndim, 1)
    if not -rank <= dim < rank:
        raise IndexError(f"dim: expected at least {-rank} and at most {rank - 1}, got {dim}")
    return dim % rank


def by_rows(kernel: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Calls a kernel that works along the last axis."""
    if 0 < x.ndim <= MAX_RANK:
        return kernel(x)
    y = kernel(x.flatten(0, -2) if x.ndim else x.reshape(1, 1))
    return y.reshape(x.shape if y.ndim == 2 else x.shape[:-1])


def _in_memory_order(x: Tensor) -> Tensor:
    return x.as_strided((x.numel(),), (1,))


def apply(function: str, x: Tensor) -> Tensor:
    """`lastbit.elementwise`, with the strides that PyTorch would give the result."""
    if x.is_contiguous() and 0 < x.ndim <= MAX_RANK:
        return lastbit.elementwise(x, function)
    y = torch.empty_like(x)
    if y.stride() != x.stride():
        x = torch.empty_like(y).copy_(x)
    lastbit.elementwise(_in_memory_order(x), function, out=_in_memory_order(y))
    return y


def combine(kernel: Callable[..., Tensor], dtype: torch.dtype, *operands: Any) -> Tensor:
    """Calls `lastbit.fma` or `lastbit.power` on tensors and numbers."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    shape = torch.broadcast_shapes(*[x.shape for x in tensors])
    model = max(tensors, key=lambda x: (x.shape == shape, x.ndim))
    y = (
        torch.empty_like(model, dtype=dtype)
        if model.shape == shape
        else model.new_empty(shape, dtype=dtype)
    )
    if 0 < len(shape) <= MAX_RANK:
        return kernel(*operands, out=y)
    flat = [x.expand(shape).reshape(-1) if isinstance(x, Tensor) else x for x in operands]
    return y.copy_(kernel(*flat, out=y.new_empty(y.numel())).view(shape))


def fma(dtype: torch.dtype, a: Any, b: Any, c: Any) -> Tensor:
    return combine(lastbit.fma, dtype, a, b, c)


def in_dtype(number: Any, dtype: torch.dtype) -> float:
    return torch.tensor(number, dtype=dtype, device="cpu").item()


def truncated(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Floats as integers. Where one does not fit, the GPU saturates and CPUs differ."""
    if dtype == torch.bool:
        return x.bool()
    wide = torch.iinfo(torch.int64 if dtype in (torch.int64, torch.uint8) else torch.int32)
    x, limit = x.double(), -float(wide.min)
    whole = torch.where(x.abs() < limit, x, 0).long()
    whole = whole.masked_fill(x >= limit, wide.max).masked_fill(x <= -limit, wide.min)
    return (whole.masked_fill(x.isnan(), wide.min) if wide.bits == 64 else whole).to(dtype)
