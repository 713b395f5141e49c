"""Patching a model, and undoing that.

A patched layer has a mark, which the switch before its class's `forward` reads. While such a layer
runs, the switches in its modeling file lead its convolution, scan and RoPE to lastbit's kernels.
"""

import collections
import functools
import inspect
import sys
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from lastbit import _native
from lastbit._as_gpu import is_as_gpu, note_outside
from lastbit._torch.hooks import forward_pre_hooks
from lastbit._types import Math
from lastbit.transformers import _packing, _replaced, _scopes, _switches
from lastbit.transformers._kernels import KERNELS
from lastbit.transformers._scopes import MARK, Stock
from lastbit.transformers._switches import ROPE, Owner


class Mark:
    """It refers to no other layer, so that a part of a model is copied and pickled alone."""

    def __init__(self, patch: "Patch", role: Any, owners: list[Owner]) -> None:
        self.patch, self.role, self.owners = patch, role, owners
        patch._hold(owners)

    def __reduce__(self) -> tuple[Any, ...]:
        return Mark, (self.patch, self.role, self.owners)


def _run_own_forward(
    layer: nn.Module, forward: Any, parameters: tuple[str, ...], /, *args: Any, **kwargs: Any
) -> Any:
    """The switch of a layer whose own `forward`, such as accelerate's, hides that of its class."""
    stock = Stock(lambda _, /, *args, **kwargs: forward(*args, **kwargs), parameters)
    return _scopes.run_layer(vars(layer).get(MARK), layer, stock, args, kwargs)


def _unmark(layer: nn.Module) -> None:
    vars(layer).pop(MARK, None)
    own: Any = vars(layer).get("forward")
    if getattr(own, "func", None) is _run_own_forward:
        layer.forward = own.args[1]


def _files_with(layer: nn.Module, names: Iterable[str]) -> list[str]:
    files = dict.fromkeys(kind.__module__ for kind in type(layer).__mro__)
    return [
        x for x in files if x in sys.modules and not vars(sys.modules[x]).keys().isdisjoint(names)
    ]


def _align(layer: nn.Module) -> None:
    """A safetensors file may leave weights at odd addresses, which every call would copy."""
    for name, weight in layer.named_parameters():
        is_read = weight.ndim != 2 or name == "A_log"
        if is_read and type(weight) is nn.Parameter and weight.data_ptr() % weight.element_size():
            weight.data = weight.data.clone()


class Patch:
    """What `patch` did to a model. Leaving it as a `with` block undoes it.

    `calls` counts, by the name of what was replaced, the eager calls that ran on lastbit. `left`
    counts, with the reason, the calls, layers and functions that were left to PyTorch. Printing the
    patch shows both.
    """

    def __init__(self, math: Math, export: bool = False) -> None:
        self.math = math
        self.export = export
        self.is_undone = False
        self.calls: collections.Counter[str] = collections.Counter()
        self.left: collections.Counter[str] = collections.Counter()
        self._layers: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self._hooks: list[torch.utils.hooks.RemovableHandle] = []
        # The switches stay until `undo`, or until the model is dropped or fails to load.
        self._held: set[Owner] = set()
        weakref.finalize(self, _switches.release, self._held).atexit = False

    def __str__(self) -> str:
        lines = []
        for title, counts in (("On lastbit:", self.calls), ("Left to PyTorch:", self.left)):
            lines += [title] if counts else []
            lines += [f"{count:8} x {name}" for name, count in counts.most_common()]
        return "\n".join(lines) or "Nothing has run yet."

    def _count(self, name: str, reason: str = "") -> None:
        if torch.compiler.is_compiling():
            return
        if reason:
            self.left[f"{name}: {reason}"] += 1
        else:
            self.calls[name] += 1
            if is_as_gpu():
                note_outside(f"patch: {name} on lastbit's kernel")

    def _hold(self, owners: Iterable[Owner]) -> None:
        for owner in () if self.is_undone else owners:
            _switches.acquire(owner, self._held)

    def _mark(self, layer: nn.Module, role: Any, files: Iterable[str] = ()) -> None:
        kind = next(kind for kind in type(layer).__mro__ if "forward" in vars(kind))
        if kind.__module__.startswith("torch."):
            return
        self._layers.add(layer)
        vars(layer)[MARK] = Mark(self, role, [*files, kind])
        own = vars(layer).get("forward")
        if own is not None and not isinstance(role, _replaced.Replaced):
            parameters = (*inspect.signature(vars(kind)["forward"]).parameters,)[1:]
            layer.forward = functools.partial(_run_own_forward, layer, own, parameters)
            vars(layer.forward)["__signature__"] = inspect.signature(own)

    def _add(self, layer: nn.Module, forms: dict[Any, Any]) -> bool:
        """Marks one layer, if it has a role. Returns whether lastbit computes any of it."""
        if _replaced.is_candidate(layer):
            if (role := _replaced.find_role(layer, forms)) is None:
                self._count(type(layer).__name__, "a layer in none of lastbit's forms")
                return False
            self._mark(layer, role)
            _align(layer)
        elif _packing.takes_tokens(layer):
            is_backbone = sum(map(_packing.takes_tokens, layer.modules())) == 1
            inner = _packing.own_layers(layer) if is_backbone else layer.modules()
            self._mark(layer, _scopes.Model(is_backbone, any(map(_packing.convolves, inner))))
            return False
        elif hasattr(layer, "gradient_checkpointing"):
            return False  # Its `forward` checkpoints only while no switch stands before it.
        elif _packing.convolves(layer) and (files := _files_with(layer, KERNELS)):
            self._mark(layer, _scopes.run_mixer, files)
            _align(layer)
        elif _packing.is_attention(layer):
            self._mark(layer, _scopes.run_attention, files := _files_with(layer, [ROPE]))
            return any(ROPE not in _switches.left_in(file) for file in files)
        else:
            return False
        return True

    def undo(self) -> None:
        """Returns the model to the stock functions."""
        if not self.is_undone:
            self.is_undone = True
            for layer in self._layers:
                _unmark(layer)
        while self._hooks:
            self._hooks.pop().remove()
        _switches.release(self._held)

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __getstate__(self) -> dict[str, Any]:
        state = {"math": self.math, "export": self.export, "is_undone": self.is_undone}
        return state | {x: vars(self)[x] for x in ("_hooks", "_modules") if vars(self).get(x)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A copy of a patched model, or one that is unpickled, has a patch of its own.
        Patch.__init__(self, state["math"])
        vars(self).update(state)
        # Earlier releases pickled hooks, and these owners. A hook now marks its layer when it runs.
        for owner in state.get("_modules", ()):
            self._hold([owner])
            members = vars(sys.modules[owner]).values() if isinstance(owner, str) else ()
            kinds = [x for x in members if isinstance(x, type) and x.__module__ == owner]
            self._hold(
                x
                for x in kinds
                if "forward" in vars(x) and not hasattr(x, "gradient_checkpointing")
            )

    def _renew(self, layer: nn.Module) -> Any:
        if not isinstance(vars(layer).get(MARK), Mark):
            vars(layer).pop(MARK, None)
            self._add(layer, {})
        return vars(layer).get(MARK)

    def _enter_layer(self, layer: nn.Module, *call: Any) -> None:
        self._renew(layer)

    _enter_model = _enter_backbone = _enter_attention = _enter_rotation = _enter_layer
    _leave_model = _leave_layer = _enter_layer


def patch(model: nn.Module, *, math: Math = "portable", export: bool = False) -> Patch:
    """Speeds up `model` on the CPU, until `unpatch(model)` or the result's `undo()`.

    Weights and caches keep their values. A call that lastbit does not cover, such as one on a GPU
    outside `as_gpu`, goes to the stock function. `math` is the flavour of the exponentials. A model
    with nothing to replace raises ValueError.

    `torch.export` sees the stock functions, so that its program runs anywhere. With `export=True`
    the program keeps lastbit's operators and their bits, and `import lastbit` lets it load.
    """
    if not isinstance(export, bool):
        raise TypeError(f"export: expected a bool, got {type(export).__name__}")
    applied = Patch(_native.canonical("causal_conv1d", "math", math), export)
    if not isinstance(model, nn.Module):
        raise TypeError(f"model: expected a torch.nn.Module, got {type(model).__name__}")
    unpatch(model)
    try:
        forms: dict[Any, Any] = {}
        if not any([applied._add(layer, forms) for layer in model.modules()]):
            raise ValueError(
                "model: expected transformers' layers with a causal convolution, an RMSNorm, a "
                f"gated MLP or RoPE, got a {type(model).__name__} without any that lastbit replaces"
            )
    except BaseException:
        applied.undo()
        raise
    for file in sorted(owner for owner in applied._held if isinstance(owner, str)):
        for name in _switches.left_in(file):
            applied._count(name, "a function in none of lastbit's forms")
    return applied


def unpatch(model: nn.Module) -> None:
    """Undoes `patch`. A model that is not patched stays as it is."""
    for layer in model.modules():
        mark = vars(layer).get(MARK)
        found = [getattr(hook, "__self__", None) for hook in forward_pre_hooks(layer)]
        for owner in (*found, mark[0] if type(mark) is tuple else getattr(mark, "patch", None)):
            if isinstance(owner, Patch):
                owner.undo()
        _unmark(layer)
