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
    __getitem__ bfloat16 chunk clone contiguous expand flatten float half neg permute reshape split
    squeeze transpose unsqueeze view
"""
_ALWAYS_EXACT = frozenset([torch.cat, torch.stack, *[getattr(Tensor, n) for n in _MOVING.split()]])

# For calls with a tensor and one more positional argument.
_EXACT_WITH: dict[Any, Callable[[Tensor, Any], bool]] = {
    Tensor.add: are_alike,
    Tensor.sub: are_alike,
    Tensor.mul: are_alike,
    Tensor.to: lambda x, dtype: isinstance(dtype, torch.dtype) and dtype in FLOATS,
    Tensor.pow: lambda x, exponent: type(exponent) is int and exponent == 2 and x.dtype in FLOATS,
}


def is_exact_call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if function in _ALWAYS_EXACT:
        return True
    test = _EXACT_WITH.get(function)
    return test is not None and len(args) == 2 and not kwargs and test(*args)
