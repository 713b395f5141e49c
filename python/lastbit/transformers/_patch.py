"""Patching a model, and undoing that.

A modeling file calls its convolutions and scans through functions of its own module. `patch` wraps
those functions, and marks the model's layers with hooks, so that other models of the same family
stay as they are.
"""

import collections
import functools
import importlib
import inspect
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import nn

from lastbit import _native
from lastbit._types import Math
from lastbit.transformers._kernels import KERNELS


class _Running(threading.local):
    """The patch of the layer that this thread is in."""

    patch: "Patch | None" = None


_running = _Running()
# For each modeling module: the patches that use it, and its own functions.
_users: collections.Counter[ModuleType] = collections.Counter()
_originals: dict[ModuleType, dict[str, Callable[..., Any]]] = {}


def _replaceable(module: ModuleType | None) -> dict[str, Callable[..., Any]]:
    """The module's functions that have a kernel, and that still take what the kernel takes."""
    found = {}
    for name, kernel in KERNELS.items():
        stock = getattr(module, name, None)
        if stock is None:
            continue
        known = [*inspect.signature(kernel).parameters][1:]
        # With the `kernels` package installed, the function is wrapped in a layer.
        taken = inspect.signature(stock.forward if isinstance(stock, nn.Module) else stock)
        if set(taken.parameters) <= {"self", "args", *known}:
            found[name] = stock
    return found


def _switch(name: str, stock: Callable[..., Any]) -> Callable[..., Any]:
    kernel = KERNELS[name]

    def switched(*args: Any, **kwargs: Any) -> Any:
        active = _running.patch
        result = None if active is None else kernel(active.math, *args, **kwargs)
        if active is None or result is None:
            return stock(*args, **kwargs)
        if not torch.compiler.is_compiling():
            active.calls[name] += 1
        return result

    return functools.update_wrapper(switched, stock, updated=())


def _acquire(module: ModuleType) -> None:
    if _users[module] == 0:
        _originals[module] = _replaceable(module)
        for name, stock in _originals[module].items():
            setattr(module, name, _switch(name, stock))
    _users[module] += 1


def _release(module: ModuleType) -> None:
    _users[module] -= 1
    if _users[module] == 0:
        for name, stock in _originals.pop(module).items():
            setattr(module, name, stock)


def _modeling_modules(layer: nn.Module) -> set[ModuleType]:
    """Those that a layer with a convolution of its own takes replaceable functions from."""
    if not any(isinstance(child, nn.Conv1d) for child in layer.children()):
        return set()
    modules = {sys.modules.get(base.__module__) for base in type(layer).__mro__}
    return {m for m in modules if m is not None and (m in _originals or _replaceable(m))}


class Patch:
    """What `patch` did to a model. Leaving it as a `with` block undoes it.

    `calls` counts, by the name of the replaced function, the eager calls that ran on lastbit.
    """

    def __init__(self, math: str) -> None:
        self.math = math
        self.calls: collections.Counter[str] = collections.Counter()
        self._hooks: list[torch.utils.hooks.RemovableHandle] = []
        self._modules: set[ModuleType] = set()

    def _add(self, layer: nn.Module, modules: set[ModuleType]) -> None:
        for module in modules - self._modules:
            _acquire(module)
        self._modules |= modules
        self._hooks.append(layer.register_forward_pre_hook(self._enter_layer))
        self._hooks.append(layer.register_forward_hook(self._leave_layer, always_call=True))

    def _enter_layer(self, layer: nn.Module, args: Any) -> None:
        _running.patch = self

    def _leave_layer(self, layer: nn.Module, args: Any, output: Any) -> None:
        _running.patch = None

    def undo(self) -> None:
        """Returns the model to the stock functions."""
        while self._hooks:
            self._hooks.pop().remove()
        while self._modules:
            _release(self._modules.pop())

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_modules": [module.__name__ for module in self._modules]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A copy of a patched model, or one that is unpickled, has a patch of its own.
        vars(self).update(state, _modules={importlib.import_module(n) for n in state["_modules"]})
        for module in self._modules:
            _acquire(module)


def patch(model: nn.Module, *, math: Math = "portable") -> Patch:
    """Speeds up `model` on the CPU, until `unpatch(model)` or the result's `undo()`.

    Weights and caches stay as they are. A call that lastbit does not cover, such as one on a GPU,
    goes to the stock function. `math` is the flavour of the exponentials.
    """
    applied = Patch(_native.canonical("causal_conv1d", "math", math))
    if not isinstance(model, nn.Module):
        raise TypeError(f"model: expected a torch.nn.Module, got {type(model).__name__}")
    layers = [(layer, found) for layer in model.modules() if (found := _modeling_modules(layer))]
    if not layers:
        raise ValueError(
            "model: expected layers that call transformers' causal_conv1d_fn, as in Mamba, LFM2 or "
            f"Qwen3.5 from transformers 5.17 on, got a {type(model).__name__} without any"
        )
    unpatch(model)
    for layer, modules in layers:
        applied._add(layer, modules)
    return applied


def unpatch(model: nn.Module) -> None:
    """Undoes `patch`. A model that is not patched stays as it is."""
    for layer in model.modules():
        for hook in list(layer._forward_pre_hooks.values()):
            owner = getattr(hook, "__self__", None)
            if isinstance(owner, Patch):
                owner.undo()
