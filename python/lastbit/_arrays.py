"""The few things that the functions do to arrays themselves, for PyTorch and NumPy alike."""

from collections.abc import Sequence
from typing import Any

from lastbit import _native


def is_array(value: Any) -> bool:
    return hasattr(value, "is_cuda") or (hasattr(value, "__array_struct__") and _is_ndarray(value))


def _is_ndarray(value: Any) -> bool:
    import numpy as np

    return isinstance(value, np.ndarray)


def output(operation: str, model: Any, shape: Sequence[int], dtype: Any, out: Any) -> Any:
    """What a function's `dtype` and `out` ask for: an array like `model`, or None for the usual."""
    if dtype is None:
        return out
    if out is not None:
        raise ValueError(f"{operation}: dtype: expected None, since out is given, got {dtype}")
    try:
        if hasattr(model, "is_cuda"):
            return model.new_empty(shape, dtype=dtype)
        import numpy as np

        return np.empty(shape, dtype)
    except TypeError:
        expected = "a torch.dtype" if hasattr(model, "is_cuda") else "a NumPy dtype"
        raise TypeError(f"{operation}: dtype: expected {expected}, got {dtype!r}") from None


def common_shape(operation: str, shapes: dict[str, Sequence[int]]) -> tuple[int, ...]:
    """The shape that the named ones broadcast to."""
    common: list[int] = []
    for name, shape in shapes.items():
        padded = [1] * (len(common) - len(shape)) + list(shape)
        before = [1] * (len(shape) - len(common)) + common
        if any([a != b and a != 1 and b != 1 for a, b in zip(padded, before, strict=True)]):
            expected = f"expected axes that broadcast with {common}, got {list(shape)}"
            raise ValueError(f"{operation}: {name}: {expected}")
        common = [b if a == 1 else a for a, b in zip(padded, before, strict=True)]
    return tuple(common)


def expanded(array: Any, shape: Sequence[int]) -> Any:
    if tuple(array.shape) == tuple(shape):
        return array
    if hasattr(array, "is_cuda"):
        return array.expand(shape)
    import numpy as np

    return np.broadcast_to(array, shape)


def permuted(array: Any, axes: Sequence[int]) -> Any:
    return array.permute([*axes]) if hasattr(array, "is_cuda") else array.transpose(axes)


def strides_of(array: Any) -> list[int]:
    """In elements."""
    if hasattr(array, "is_cuda"):
        return [*array.stride()]
    return [stride // array.itemsize for stride in array.strides]


def is_contiguous(array: Any) -> bool:
    return bool(array.is_contiguous() if hasattr(array, "is_cuda") else array.flags.c_contiguous)


def offset_of(array: Any) -> int:
    """The elements from an aligned address to the first. A tensor's storage counts as aligned, as
    it would be on a GPU."""
    if hasattr(array, "is_cuda"):
        return int(array.storage_offset())
    return int(array.__array_interface__["data"][0] % 16 // array.itemsize)


def axis_of(operation: str, argument: str, array: Any, axis: Any) -> int:
    """Counted from the front."""
    is_integer = hasattr(axis, "__index__") and getattr(axis, "ndim", 0) == 0
    if not is_integer or not -array.ndim <= axis < array.ndim:
        kind = ValueError if is_integer else TypeError
        raise kind(f"{operation}: {argument}: expected an axis of {[*array.shape]}, got {axis!r}")
    return int(axis % array.ndim)


def constant(model: Any, value: float) -> Any:
    """A float32 without axes, where `model` is. The thread's rounding mode has no say in it."""
    if hasattr(model, "is_cuda"):
        import torch

        if torch.compiler.is_dynamo_compiling():
            return torch.tensor(value, dtype=torch.float32, device=model.device)
        bits = torch.tensor(_native.float32_bits(value), dtype=torch.int32, device=model.device)
        return bits.view(torch.float32)
    import numpy as np

    return np.array(_native.float32_bits(value), np.int32).view(np.float32)


def broadcast(operation: str, operands: dict[str, Any]) -> tuple[Any, ...]:
    """Arrays and numbers as arrays of one shape. Numbers are rounded to float32."""
    arrays = {name: value for name, value in operands.items() if is_array(value)}
    for name, value in operands.items():
        if name not in arrays and not (arrays and hasattr(value, "__float__")):
            expected = "an array or a number" if arrays else "an array"
            raise TypeError(f"{operation}: {name}: expected {expected}, got {type(value).__name__}")
    shape = common_shape(operation, {name: array.shape for name, array in arrays.items()})
    model = [*arrays.values()][0]
    return tuple(
        [
            expanded(value if name in arrays else constant(model, float(value)), shape)
            for name, value in operands.items()
        ]
    )
