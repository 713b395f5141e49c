"""The commonest calls that are exact as they stand. Knowing them early makes decoding faster."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lastbit._torch.as_gpu.operands import FLOATS, are_alike

QUERIES = frozenset(
    [getattr(Tensor, name).__get__ for name in ("device", "dtype", "ndim", "shape")]
    + [Tensor.dim, Tensor.numel, Tensor.size]
)
"""These compute nothing."""

_MOVING = """
    __getitem__ chunk clone contiguous expand flatten float neg permute reshape split squeeze
    transpose unsqueeze view
"""
_ALWAYS_EXACT = frozenset([torch.cat, torch.stack, *[getattr(Tensor, n) for n in _MOVING.split()]])


def _adds_alike(x: Tensor, y: Any) -> bool:
    return x.dtype == torch.float32 if type(y) is float else are_alike(x, y)


# For calls with a tensor of FLOATS and one more positional argument.
_EXACT_WITH: dict[Any, Callable[[Tensor, Any], bool]] = {
    Tensor.add: _adds_alike,
    Tensor.sub: _adds_alike,
    Tensor.mul: lambda x, y: type(y) is float or are_alike(x, y),
    Tensor.to: lambda x, dtype: isinstance(dtype, torch.dtype) and dtype in FLOATS,
    Tensor.pow: lambda x, exponent: type(exponent) is int and exponent == 2,
}


def is_exact_call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if function in _ALWAYS_EXACT:
        return "out" not in kwargs
    test = _EXACT_WITH.get(function)
    if test is None or len(args) != 2 or kwargs:
        return False
    return args[0].dtype in FLOATS and args[0].ndim > 0 and test(*args)
