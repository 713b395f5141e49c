"""Conversions between dtypes, of tensors and of Python's numbers."""

import struct
from typing import Any

import torch
from torch import Tensor

from lastbit._torch.as_gpu.operands import FP8, cast, converts_alike
from lastbit._torch.as_gpu.origins import WIDENED
from lastbit._torch.as_gpu.table import Note, replaces, watches
from lastbit._torch.hooks import OpOverload


def _is_left_to_pytorch(note: Note, x: Tensor, dtype: torch.dtype) -> bool:
    if dtype.is_floating_point and dtype.itemsize == 1 and dtype not in (x.dtype, *FP8):
        note.varies("a cast to 8-bit floats other than e4m3fn and e5m2")
    return converts_alike(x, dtype)


@replaces("_to_copy", rehearsal=None)
def to_copy(note: Note, x: Tensor, **options: Any) -> Tensor | None:
    dtype = options.get("dtype") or x.dtype
    if x.dtype == torch.float16 and dtype == torch.float32:
        return WIDENED.add(torch.ops.aten._to_copy(x, **options), origin=x)
    if _is_left_to_pytorch(note, x, dtype):
        return None
    return torch.ops.aten._to_copy(cast(x, dtype), **options)


@replaces("copy_", rehearsal=None)
def copy(note: Note, target: Tensor, x: Any, non_blocking: bool = False) -> Tensor | None:
    if not isinstance(x, Tensor) or _is_left_to_pytorch(note, x, target.dtype):
        return None
    return target.copy_(cast(x, target.dtype))


def _through_float32(value: Any) -> Any:
    """Itself, unless float32 would round it to what may be a tie between two 16-bit values."""
    if type(value) is not float or not abs(value) < 3.4e38:
        return value
    packed = struct.pack("=f", value)
    (bits,), (rounded,) = struct.unpack("=I", packed), struct.unpack("=f", packed)
    return rounded if bits % 4096 == 0 and rounded != value else value


@watches("""
    constant_pad_nd eq fill full full_like ge gt index_fill le lt masked_fill nan_to_num ne new_full
    scalar_tensor
""")
def with_number(operator: OpOverload, note: Note, *args: Any, **kwargs: Any) -> Any:
    """These round a number to their dtype. `converts_alike` says why that needs care in 16 bits."""
    rounded = [_through_float32(value) for value in args]
    if all(a is b for a, b in zip(rounded, args, strict=True)):
        return None
    dtype = kwargs.get("dtype") or getattr(kwargs.get("out", args[0]), "dtype", None)
    return operator(*rounded, **kwargs) if dtype in (torch.float16, torch.bfloat16) else None
