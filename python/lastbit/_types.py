"""The types in the package's signatures. They name neither NumPy nor PyTorch."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeVar

from lastbit._catalog import (
    AngleMode,
    AttentionOrder,
    BinaryFunction,
    GateFunction,
    Math,
    Order,
    PadMode,
    ProductOrder,
)

__all__ = ["AngleMode", "Array", "ArrayLike", "Backend", "Indices", "Math", "Order", "ProductOrder"]
__all__ += ["BinaryFunction", "AttentionOrder", "GateFunction", "PadMode"]


class ArrayLike(Protocol):
    """A `torch.Tensor` or a `numpy.ndarray`."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    def __getitem__(self, index: Any, /) -> Any: ...


Array = TypeVar("Array", bound=ArrayLike)
"""The tensors of one call, and its results, are all PyTorch's or all NumPy's."""

Indices = ArrayLike | Sequence[Any]
"""Offsets, slots or ids: an array of int32 or int64, or a list of integers."""

Backend = Literal["automatic", "scalar", "simd", "cuda"]
