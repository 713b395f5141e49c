"""Runs PyTorch's own kernel once for each kind of call, to raise its errors and learn its strides.

A kind is an operator with its shapes, strides, dtypes and numbers, so a model repeats few of them.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from lastbit._torch.hooks import tree_leaves

Layout = tuple[torch.Size, tuple[int, ...], torch.dtype]
Rehearsal = Callable[..., Any]
"""Takes an operator and its arguments, and runs it, or something that stands for it."""

_MOST_KINDS = 4096
_layouts: dict[Hashable, list[Layout]] = {}


def as_called(operator: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return operator(*args, **kwargs)


def with_small_numbers(operator: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The CPU refuses a number that a 16-bit tensor cannot hold. The GPU keeps it in float32."""
    if not (isinstance(args[0], Tensor) and args[0].dtype in (torch.float16, torch.bfloat16)):
        return operator(*args, **kwargs)

    def small(value: Any) -> Any:
        is_large = type(value) in (int, float) and 65504 < abs(value) < math.inf
        return math.copysign(65504, value) if is_large else value

    return operator(*map(small, args), **{name: small(value) for name, value in kwargs.items()})


def in_float32(operator: Callable[..., Any], x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """For an operator of which only the GPU has a kernel in 16 bits."""
    if x.dtype not in (torch.float16, torch.bfloat16) or "out" in kwargs:
        return operator(x, *args, **kwargs)
    return operator(x.float(), *args, **kwargs).to(x.dtype)


def _kind_of(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype, value.is_cpu
    if isinstance(value, (list, tuple)):
        return tuple(map(_kind_of, value))
    return type(value), value


def rehearse(
    rehearsal: Rehearsal,
    operator: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    circumstances: Hashable = None,
) -> list[Layout]:
    """Of each result. `circumstances` is whatever else PyTorch's answer depends on."""
    named = kwargs and (*kwargs, *map(_kind_of, kwargs.values()))
    kind = operator, circumstances, torch.get_default_dtype(), named or None, *map(_kind_of, args)
    layouts = _layouts.get(kind)
    if layouts is None:
        results = tree_leaves(rehearsal(operator, *args, **kwargs))
        layouts = [(y.shape, y.stride(), y.dtype) for y in results]
        if len(_layouts) >= _MOST_KINDS:
            _layouts.clear()
        _layouts[kind] = layouts
    return layouts


def with_layout(result: Tensor, layout: Layout) -> Tensor:
    shape, strides, _ = layout
    if result.stride() == strides or result.shape != shape:
        return result
    return result.new_empty_strided(shape, strides).copy_(result)
