"""The commonest calls of a decoding step. Knowing them before the dispatcher makes it faster."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lastbit._torch.as_gpu.operands import FLOATS, are_alike
from lastbit._torch.as_gpu.origins import HOST_SCALARS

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
        return "out" not in kwargs and not (args and args[0] in HOST_SCALARS)
    test = _EXACT_WITH.get(function)
    if test is None or len(args) != 2 or kwargs:
        return False
    return args[0].dtype in FLOATS and args[0].ndim > 0 and test(*args)


def as_operator(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The operator and the arguments that the dispatcher would make of the call, or nothing."""
    if function is torch.rsqrt and not kwargs:
        return torch.ops.aten.rsqrt.default, args
    if function is F.silu and len(args) == 1 and not kwargs.get("inplace"):
        return torch.ops.aten.silu.default, args
    if function is Tensor.mean and kwargs == {"keepdim": True}:
        if len(args) == 2 and type(args[1]) is int:
            return torch.ops.aten.mean.dim, (args[0], [args[1]], True)
    return ()
