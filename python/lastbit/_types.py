"""The types in the package's signatures. They name neither NumPy nor PyTorch."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeVar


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

Math = Literal["cuda_fast", "cuda_precise", "portable"]
Order = Literal["bias_last", "bias_first"]
AngleMode = Literal["raw", "tanh_wrapped"]
Backend = Literal["automatic", "scalar", "simd", "cuda"]
