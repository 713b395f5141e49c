"""The types in the package's signatures. They name neither NumPy nor PyTorch."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from lastbit._catalog import (
    AngleMode,
    AttentionOrder,
    BinaryFunction,
    Card,
    GateFunction,
    Math,
    Order,
    PadMode,
    ProductOrder,
    Scaling,
    SoftmaxOrder,
    Statistic,
)

__all__ = ["AngleMode", "Array", "ArrayLike", "Backend", "Indices", "Math", "Order", "ProductOrder"]
__all__ += ["BinaryFunction", "AttentionOrder", "AttentionPlan", "GateFunction", "PadMode"]
__all__ += ["Card", "Scaling", "SoftmaxOrder", "Statistic", "SumOrder"]


class ArrayLike(Protocol):
    """A `torch.Tensor` or a `numpy.ndarray`."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    def __getitem__(self, index: Any, /) -> Any: ...


class AttentionPlan(NamedTuple):
    """What a GPU order of attention makes of a call's shape."""

    kernel: AttentionOrder
    block: int
    """The keys that share a maximum."""
    splits: int
    """The parts that share the blocks."""
    lanes: int
    """The accumulators in which `"flash"` adds up its splits' denominators."""


Array = TypeVar("Array", bound=ArrayLike)
"""The tensors of one call, and its results, are all PyTorch's or all NumPy's."""

Indices = ArrayLike | Sequence[Any]
"""Offsets, slots or ids: an array of int32 or int64, or a list of integers."""

SumOrder = Literal["fixed", "stock"]
"""The same for any batch and strides, or what stock PyTorch takes for that very view."""

Backend = Literal["automatic", "scalar", "simd", "cuda"]
