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
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import nn

from lastbit import _native
from lastbit._types import Math
from lastbit.transformers import _packing
from lastbit.transformers._kernels import DECLINED, KERNELS, Setting, takes_packed


class _Running(threading.local):
    """The layer that this thread is in."""

    patch: "Patch | None" = None
    setting: Setting | None = None
    expects_packing = False  # The model around it was called with packed sequences.


_running = _Running()
# For each modeling module: the patches that use it, and its own functions.
_users: collections.Counter[ModuleType] = collections.Counter()
_originals: dict[ModuleType, dict[str, Callable[..., Any]]] = {}
_lock = threading.RLock()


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
        if "args" in known or set(taken.parameters) <= {"self", "args", *known}:
            found[name] = stock
    return found


def _switch(name: str, stock: Callable[..., Any]) -> Callable[..., Any]:
    kernel = KERNELS[name]

    def switched(*args: Any, **kwargs: Any) -> Any:
        active = _running.patch
        result = None if active is None else kernel(_running.setting, *args, **kwargs)
        if active is None or result is None:
            return stock(*args, **kwargs)
        if result is DECLINED:
            return None
        if not torch.compiler.is_compiling():
            active.calls[name] += 1
        return result

    return functools.update_wrapper(switched, stock, updated=())


def _acquire(module: ModuleType) -> None:
    with _lock:
        _users[module] += 1
        if _users[module] > 1:
            return
        _originals[module] = _replaceable(module)
        for name, stock in _originals[module].items():
            if isinstance(stock, nn.Module):
                # The layer stays in its place, where `kernels` looks for it to unpickle any model.
                stock.forward = _switch(name, stock.forward)
            else:
                setattr(module, name, _switch(name, stock))


def _release(modules: set[ModuleType]) -> None:
    with _lock:
        while modules:
            module = modules.pop()
            _users[module] -= 1
            for name, stock in _originals.pop(module).items() if _users[module] == 0 else ():
                if isinstance(stock, nn.Module):
                    del stock.forward
                else:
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

    def __init__(self, math: Math) -> None:
        self.math = math
        self.calls: collections.Counter[str] = collections.Counter()
        self._hooks: list[torch.utils.hooks.RemovableHandle] = []
        self._own(set())

    def _own(self, modules: set[ModuleType]) -> None:
        """Holds the modeling modules until `undo`, or the model is dropped or fails to load."""
        self._modules: set[ModuleType] = set()
        self._packable = True
        weakref.finalize(self, _release, self._modules)
        self._use(modules)

    def _use(self, modules: set[ModuleType]) -> None:
        for module in modules - self._modules:
            _acquire(module)
            self._modules.add(module)
            self._packable &= takes_packed(module)

    def _add_model(self, model: nn.Module, is_backbone: bool) -> None:
        hook: Callable[..., Any] = self._enter_backbone if is_backbone else self._enter_model
        self._hooks.append(model.register_forward_pre_hook(hook, with_kwargs=True))
        self._hooks.append(model.register_forward_hook(self._leave_model, always_call=True))
        for layer in _packing.attention_layers(model) if is_backbone else ():
            hook = self._enter_attention
            self._hooks.append(layer.register_forward_pre_hook(hook, with_kwargs=True))

    def _add_layer(self, layer: nn.Module, modules: set[ModuleType]) -> None:
        self._use(modules)
        self._hooks.append(layer.register_forward_pre_hook(self._enter_layer, with_kwargs=True))
        self._hooks.append(layer.register_forward_hook(self._leave_layer, always_call=True))

    def _enter_model(self, model: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        if _packing.is_marked(kwargs):
            arguments = _packing.arguments_of(model, args, kwargs)
            if _packing.several_in(arguments) is not None:
                _packing.refuse_unless(self._packable, model, arguments)
                _running.expects_packing = True

    def _enter_backbone(self, model: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        self._enter_model(model, args, kwargs)
        return (
            _packing.isolate_attention(model, args, kwargs) if _packing.is_marked(kwargs) else None
        )

    def _enter_attention(self, layer: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        if not _packing.is_marked(kwargs):
            return None
        arguments = _packing.arguments_of(layer, args, kwargs)
        packing = _packing.several_in(arguments)
        if packing is None or "attention_mask" not in arguments:
            return None
        mask = _packing.with_separating_mask(layer, arguments, packing)
        return (), arguments | {"attention_mask": mask}

    def _leave_model(self, model: nn.Module, args: Any, output: Any) -> None:
        _running.expects_packing = False

    def _enter_layer(
        self, layer: nn.Module, args: Any, kwargs: dict[str, Any] | None = None
    ) -> Any:
        # A model that lastbit 0.1 pickled has this hook without keywords.
        setting = Setting(self.math, knows_packing=kwargs is not None)
        if kwargs is not None and _packing.is_marked(kwargs):
            arguments = _packing.arguments_of(layer, args, kwargs)
            setting.packing = _packing.several_in(arguments)
        if kwargs is not None and setting.packing is not None:
            _packing.refuse_unless(self._packable, layer, arguments | {"use_cache": None})
            kwargs = kwargs | {"seq_idx": setting.packing.ids()}  # For the stock functions.
        elif _running.expects_packing:
            _packing.refuse_unless(False, layer, {})  # Its model does not pass the packing on.
        _running.patch, _running.setting = self, setting
        return None if kwargs is None else (args, kwargs)

    def _leave_layer(self, layer: nn.Module, args: Any, output: Any) -> None:
        _running.patch = _running.setting = None

    def undo(self) -> None:
        """Returns the model to the stock functions."""
        while self._hooks:
            self._hooks.pop().remove()
        _release(self._modules)

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_modules": [module.__name__ for module in self._modules]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A copy of a patched model, or one that is unpickled, has a patch of its own.
        modules = {importlib.import_module(name) for name in state["_modules"]}
        vars(self).update(state)
        self._own(modules)


def _models_around(root: nn.Module, layers: set[nn.Module]) -> list[tuple[nn.Module, bool]]:
    """Each with whether it is innermost: a backbone, which makes the masks and the cache."""
    inner = [found for child in root.children() for found in _models_around(child, layers)]
    if not hasattr(root, "get_input_embeddings") or layers.isdisjoint(root.modules()):
        return inner
    return [*inner, (root, not inner)]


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
        applied._add_layer(layer, modules)
    for around, is_backbone in _models_around(model, {layer for layer, _ in layers}):
        applied._add_model(around, is_backbone)
    return applied


def unpatch(model: nn.Module) -> None:
    """Undoes `patch`. A model that is not patched stays as it is."""
    for layer in model.modules():
        for hook in list(layer._forward_pre_hooks.values()):
            owner = getattr(hook, "__self__", None)
            if isinstance(owner, Patch):
                owner.undo()
