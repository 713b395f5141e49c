"""Brings PyTorch's operands, of any dtype and rank, to lastbit's kernels."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from lastbit._functions import cast as cast_kernel
from lastbit._functions import elementwise
from lastbit._functions import fma as fused_multiply_add
from lastbit._report import Mode
from lastbit._torch import hooks
from lastbit._torch.as_gpu.table import Note, Unknown

FLOATS = (torch.float32, torch.bfloat16, torch.float16)
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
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


def result_dtype(*operands: Any) -> torch.dtype:
    """`torch.result_type` of any number of operands, of which the first is a tensor."""
    ranked = sorted(operands, key=lambda x: -min(x.ndim, 1) if isinstance(x, Tensor) else 1)
    dtype = ranked[0].dtype
    for x in ranked[1:]:
        if getattr(x, "dtype", None) != dtype:
            dtype = torch.result_type(ranked[0].new_empty(ranked[0].ndim * [0], dtype=dtype), x)
    return dtype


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


def is_aligned(x: Tensor, size: int = 16) -> bool:
    """Whether it would start on a multiple of `size` on the GPU, whose storages are aligned."""
    return int(x.storage_offset()) * x.itemsize % size == 0


def takes_channels_last_order(note: Note, x: Tensor) -> bool:
    """For a call whose GPU kernel rounds otherwise in that layout. Only `stock` follows it."""
    if note.mode is Mode.PORTABLE or hooks.suggest_memory_format(x) == torch.contiguous_format:
        return False
    if note.mode is Mode.FIXED:
        note("channels last, for which the GPU has another kernel")
    return note.mode is Mode.STOCK


def along(values: Tensor, axis: int) -> Tensor:
    """A vector that broadcasts along this axis, which counts from the end."""
    return values.reshape(-1, *[1] * (-axis - 1))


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
        return elementwise(x, function)
    y = torch.empty_like(x)
    if y.stride() != x.stride():
        x = torch.empty_like(y).copy_(x)
    elementwise(_in_memory_order(x), function, out=_in_memory_order(y))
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
    return combine(fused_multiply_add, dtype, a, b, c)


def in_dtype(number: Any, dtype: torch.dtype) -> float:
    return torch.tensor(number, dtype=torch.float32, device="cpu").to(dtype).item()


def pieces(shape: Sequence[int], most: int) -> Iterator[tuple[slice, ...]]:
    """Cuts the leading axes, so that no piece has more than `most` elements, or 1."""
    inner = math.prod(shape[1:])
    if not shape or shape[0] * inner <= most:
        yield ()
        return
    step = max(most // inner, 1)
    for first in range(0, shape[0], step):
        for rest in pieces(shape[1:], most) if step == 1 else [()]:
            yield (slice(first, first + step), *rest)


def _truncated(x: Tensor, dtype: torch.dtype) -> Tensor:
    """The GPU saturates to 32 or 64 bits, and then keeps the low ones."""
    bits = 64 if dtype.itemsize == 8 or dtype == torch.uint8 else 32
    least = -(2 ** (bits - 1)) if dtype.is_signed or dtype == torch.uint8 else 0
    limit, nan = least + 2**bits, -(2 ** (bits - 1)) if bits == 64 or x.itemsize == 8 else 0
    x = x.double()
    fitting = torch.where((x > least) & (x < float(limit)), x, least)
    whole = torch.where(fitting >= 2.0**63, fitting - 2.0**64, fitting).long()
    whole.masked_fill_(x >= float(limit), -1 if limit == 2**64 else limit - 1)
    return whole.masked_fill_(x.isnan(), nan).to(dtype)


def converts_alike(x: Tensor, dtype: torch.dtype) -> bool:
    """Whether every device and every version of PyTorch converts `x` as the GPU does."""
    if dtype in FP8:  # Too large an e4m3 is NaN in PyTorch 2.11, and 448 in 2.16.
        return x.dtype == dtype
    if x.is_floating_point() or x.is_complex():
        if dtype.is_floating_point:  # PyTorch 2.11 goes through float32, and 2.16 does not.
            return dtype.itemsize > 2 or x.dtype not in (torch.float64, torch.complex128)
        if is_integral(dtype) and dtype != torch.bool and x.numel():
            if x.is_complex() or x.itemsize == 1:
                return False
            least, most = (extreme.item() for extreme in x.aminmax())
            return bool(torch.iinfo(dtype).min - 1 < least and most < torch.iinfo(dtype).max + 1)
    return True


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x.to(dtype)`, as the GPU computes it."""
    if x.dtype == dtype or converts_alike(x, dtype):
        return x.to(dtype)
    if dtype in FP8:
        y = torch.empty_like(x, dtype=dtype)
        source = torch.empty_like(y, dtype=x.dtype if x.dtype in FLOATS else torch.float32)
        cast_kernel(_in_memory_order(source.copy_(x)), out=_in_memory_order(y))
        return y
    if dtype.is_floating_point:
        return x.float().to(dtype)
    y, x = torch.empty_like(x, dtype=dtype), x.real
    for piece in pieces(x.shape, 1 << 18):
        y[piece] = _truncated(x[piece], dtype)
    return y
