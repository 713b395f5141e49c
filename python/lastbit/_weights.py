"""Weights as users hold them, and as the operations take them: bytes, a format and a layout."""

import dataclasses
import warnings
from typing import Any

from lastbit import _native
from lastbit._arrays import is_array

#: The terms and the bytes of each format's block.
_FORMATS = _native.weight_blocks()
_FLOAT_FORMATS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}


@dataclasses.dataclass(frozen=True, eq=False)
class PackedWeights:
    """What `pack_weights` returns. It is no array, so it cannot pass for unpacked weights.

    To store it, keep its three members; `PackedWeights(data, format, layout)` makes it again.
    """

    data: Any
    format: str
    layout: str = "packed_1"

    def __post_init__(self) -> None:
        if self.layout != "packed_1":
            raise ValueError(f"PackedWeights: layout: expected packed_1, got {self.layout}")


def _format_name(operation: str, format: Any) -> str | None:
    """From GGUF's name in any case, or from a `gguf.GGMLQuantizationType`."""
    if format is None:
        return None
    name = format if isinstance(format, str) else getattr(format, "name", None)
    if not isinstance(name, str):
        expected = "a name or a gguf.GGMLQuantizationType"
        raise TypeError(f"{operation}: format: expected {expected}, got {type(format).__name__}")
    if name.lower() not in _FORMATS:
        raise ValueError(f"{operation}: format: expected one of {', '.join(_FORMATS)}, got {name}")
    return name.lower()


def _as_bytes(floats: Any) -> Any:
    if hasattr(floats, "is_cuda"):
        import torch

        is_dense = floats.stride(-1) == 1
        dense = floats if is_dense else floats.clone(memory_format=torch.contiguous_format)
        return dense.detach().view(torch.uint8)
    import numpy as np

    return (floats if floats.strides[-1] == floats.itemsize else floats.copy()).view(np.uint8)


def encoded(operation: str, weight: Any, format: Any) -> tuple[Any, str, str]:
    """The bytes, the format and the layout. A weight that knows its format needs no other."""
    name, own, layout = _format_name(operation, format), None, "gguf"
    if isinstance(weight, PackedWeights):
        weight, own, layout = weight.data, _format_name(operation, weight.format), weight.layout
    elif isinstance(weight, tuple) and hasattr(weight, "tensor_type"):  # A gguf.ReaderTensor.
        entry: Any = weight
        weight, own = entry.data, _format_name(operation, entry.tensor_type)
    if not is_array(weight) or weight.ndim == 0:
        expected = "an array with axes, a gguf.ReaderTensor or PackedWeights"
        raise TypeError(f"{operation}: weight: expected {expected}, got {type(weight).__name__}")
    dtype = str(weight.dtype).removeprefix("torch.")
    if dtype != "uint8":
        if dtype not in _FLOAT_FORMATS or own not in (None, _FLOAT_FORMATS[dtype]):
            expected = "uint8" if own else "uint8, float32, float16 or bfloat16"
            raise TypeError(f"{operation}: weight: expected {expected}, got {weight.dtype}")
        weight, own = _as_bytes(weight), _FLOAT_FORMATS[dtype]
    if own is not None and name not in (None, own):
        raise ValueError(f"{operation}: format: expected the weight's own, {own}, got {name}")
    known = own or name
    if known is None:
        raise TypeError(f"{operation}: format: expected the format of a uint8 weight, got None")
    return weight, known, layout


def terms_of(operation: str, data: Any, format: str) -> int:
    """The number of weights in a row."""
    terms, size = _FORMATS[format]
    length: int = data.shape[-1]
    if length % size != 0:
        expected = f"rows of whole {format} blocks of {size} bytes"
        raise ValueError(f"{operation}: weight: expected {expected}, got {length} bytes")
    return length // size * terms


def refuse_gradient(operation: str, weight: Any) -> None:
    """Float weights are passed on as bytes, so training would leave them as they are."""
    if getattr(weight, "requires_grad", False):
        import torch

        if torch.is_grad_enabled():
            got = "one that does; detach it, or use matmul"
            raise ValueError(
                f"{operation}: weight: expected a tensor that needs no gradient, got {got}"
            )


def float32_of(model: Any) -> Any:
    if not hasattr(model, "is_cuda"):
        return "float32"
    import torch

    return torch.float32


def beside(model: Any, data: Any) -> Any:
    """NumPy's bytes as a PyTorch tensor on the same memory, if `model` is one."""
    if not hasattr(model, "is_cuda") or hasattr(data, "is_cuda"):
        return data
    import torch

    if data.flags.writeable:
        return torch.from_numpy(data)
    # PyTorch warns that it could write to a mapped file. The operations only read their weights.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return torch.from_numpy(data)
