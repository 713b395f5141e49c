"""The gradients of the operations, from their formulas."""

import contextlib
import importlib
from collections.abc import Iterator, Sequence
from types import SimpleNamespace as Arguments
from typing import Any

import torch
from torch import Tensor

from lastbit import _native
from lastbit._catalog import CATALOG
from lastbit._torch import hooks


def own(operation: str) -> Any:
    """The function of that name in `formulas`: the formula, or what calls the gradient's kernel."""
    family = importlib.import_module(f"lastbit._torch.formulas.{CATALOG[operation].family}")
    return getattr(family, operation)


def _keep(tensor: Tensor) -> Tensor:
    return tensor


@contextlib.contextmanager
def _recording(device_type: str) -> Iterator[None]:
    """Turns autograd back on inside an operator, without the caller's autocast and saving hooks."""
    with (
        hooks.autograd_inside_operator(),
        torch.enable_grad(),
        torch.autocast(device_type, enabled=False),
        torch.autograd.graph.saved_tensors_hooks(Tensor.detach, _keep),
    ):
        yield


def by_formula(
    operation: str, given: dict[str, Any], upstream: dict[str, Tensor], needed: Sequence[str]
) -> list[Tensor]:
    """Recomputes an operation in float32, without its roundings, and differentiates that.

    Everything is made contiguous, since PyTorch's orders of summation change with strides.
    """
    values: dict[str, Any] = dict(given, results=upstream.keys())
    for name in CATALOG[operation].options:
        values[name] = _native.canonical(operation, name, given[name])
    with _recording(given[needed[0]].device.type):
        for name, value in given.items():
            if name == "cu_seqlens" and value is not None:
                values[name] = value.tolist()
            elif isinstance(value, Tensor) and value.is_floating_point():
                values[name] = value.detach().float().contiguous().requires_grad_(name in needed)
        results = own(operation)(Arguments(**values))
        reached = [name for name in upstream if results[name].requires_grad]
        if not reached:
            return [given[name].new_zeros(given[name].shape) for name in needed]
        grads = torch.autograd.grad(
            [results[name] for name in reached],
            [values[name] for name in needed],
            [upstream[name].detach().float().contiguous() for name in reached],
            materialize_grads=True,
        )
    return [
        given[name].new_empty(grad.shape).copy_(grad.detach())
        for name, grad in zip(needed, grads, strict=True)
    ]
