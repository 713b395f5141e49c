"""Patching a model, and undoing that.

A modeling file calls its convolutions, scans and RoPE through functions of its own module, and
hooks on the model's layers tell the switches there whose call it is. Norms and MLPs get a mark,
which the switch in their class reads.
"""

import collections
import functools
import importlib
import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import nn

from lastbit import _native
from lastbit._types import Math
from lastbit.transformers import _layers, _packing, _switches
from lastbit.transformers._kernels import KERNELS, takes_packed
from lastbit.transformers._setting import Setting
from lastbit.transformers._steps import find_step
from lastbit.transformers._switches import MARK, ROPE, Owner, running


def _modeling_modules(layer: nn.Module) -> set[ModuleType]:
    return {sys.modules[x.__module__] for x in type(layer).__mro__ if x.__module__ in sys.modules}


class Patch:
    """What `patch` did to a model. Leaving it as a `with` block undoes it.

    `calls` counts, by the name of what was replaced, the eager calls that ran on lastbit. `left`
    counts, with the reason, the calls and the layers that were left to PyTorch. Printing the patch
    shows both.
    """

    def __init__(self, math: Math, export: bool = False) -> None:
        self.math = math
        self.export = export
        self.calls: collections.Counter[str] = collections.Counter()
        self.left: collections.Counter[str] = collections.Counter()
        self._hooks: list[torch.utils.hooks.RemovableHandle] = []
        self._marked: list[nn.Module] = []
        self._own(set())

    def __str__(self) -> str:
        lines = []
        for title, counts in (("On lastbit:", self.calls), ("Left to PyTorch:", self.left)):
            lines += [title] if counts else []
            lines += [f"{count:8} x {name}" for name, count in counts.most_common()]
        return "\n".join(lines) or "Nothing has run yet."

    def _own(self, owners: set[Owner]) -> None:
        """Holds the switches until `undo`, or the model is dropped or fails to load."""
        self._modules: set[Owner] = set()
        self._packable = True
        weakref.finalize(self, _switches.release, self._modules)
        self._use(owners)

    def _use(self, owners: set[Owner]) -> None:
        for owner in owners - self._modules:
            _switches.acquire(owner)
            self._modules.add(owner)
            if isinstance(owner, ModuleType) and hasattr(owner, "causal_conv1d_fn"):
                self._packable &= takes_packed(owner)

    def _add_norms_and_mlps(self, model: nn.Module) -> None:
        forms: dict[Any, Any] = {}  # Layers that are built alike are tried once.
        for layer in filter(_layers.is_candidate, model.modules()):
            plain = [
                x for x in vars(layer).items() if isinstance(x[1], (int, float, str, type(None)))
            ]
            parts = [(n, x.shape) for n, x in layer.named_parameters(recurse=False)]
            key = (type(layer), type(getattr(layer, "act_fn", None)), repr(plain), repr(parts))
            if key not in forms:
                forms[key] = _layers.find_form(layer, _switches.stock_forward(type(layer)))
            if forms[key] is None:
                self.left[f"{type(layer).__name__}: a layer in none of lastbit's forms"] += 1
                continue
            self._use({type(layer)})
            setattr(layer, MARK, (self, forms[key]))
            self._marked.append(layer)

    def _add_rotation(self, layer: nn.Module, modules: set[ModuleType]) -> None:
        self._use({*modules})
        self._hooks.append(layer.register_forward_pre_hook(self._enter_rotation))
        self._hooks.append(layer.register_forward_hook(self._leave_layer, always_call=True))

    def _enter_rotation(self, layer: nn.Module, args: Any) -> None:
        running.patch, running.setting = self, Setting(self.math)

    def _add_model(self, model: nn.Module, is_backbone: bool) -> None:
        hook: Callable[..., Any] = self._enter_backbone if is_backbone else self._enter_model
        self._hooks.append(model.register_forward_pre_hook(hook, with_kwargs=True))
        self._hooks.append(model.register_forward_hook(self._leave_model, always_call=True))
        for layer in _packing.attention_layers(model) if is_backbone else ():
            hook = self._enter_attention
            self._hooks.append(layer.register_forward_pre_hook(hook, with_kwargs=True))

    def _add_layer(self, layer: nn.Module, modules: set[ModuleType]) -> None:
        self._use({*modules})
        if "forward" in vars(type(layer)) and find_step(_switches.stock_forward(type(layer))):
            self._use({type(layer)})
        self._hooks.append(layer.register_forward_pre_hook(self._enter_layer, with_kwargs=True))
        self._hooks.append(layer.register_forward_hook(self._leave_layer, always_call=True))

    def _enter_model(self, model: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        if _packing.is_marked(kwargs):
            arguments = _packing.arguments_of(model, args, kwargs)
            running.packing = _packing.several_in(arguments)
            if running.packing is not None:
                _packing.refuse_unless(self._packable, model, arguments)

    def _enter_backbone(self, model: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        if running.packing is not None and not _packing.is_marked(kwargs):
            kwargs = kwargs | {"seq_idx": running.packing.ids()}  # Mamba's head drops the marks.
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
        if getattr(layer, "indexer", None) is not None:
            _packing.refuse_if_keys_are_chosen(layer, mask, packing)
        return (), arguments | {"attention_mask": mask}

    def _leave_model(self, model: nn.Module, args: Any, output: Any) -> None:
        running.packing = None

    def _enter_layer(
        self, layer: nn.Module, args: Any, kwargs: dict[str, Any] | None = None
    ) -> Any:
        # A model that lastbit 0.1 pickled has this hook without keywords.
        setting = Setting(self.math, layer, knows_packing=kwargs is not None)
        if kwargs is None:
            _packing.refuse_unless(running.packing is None, layer, {})
            running.patch, running.setting = self, setting
            return None
        setting.cache = args[1] if len(args) > 1 else None
        for name in _packing.CACHES:
            setting.cache = kwargs.get(name, setting.cache)
        if _packing.is_marked(kwargs):
            setting.packing = _packing.several_in(_packing.arguments_of(layer, args, kwargs))
        elif running.packing is not None:
            # Its model does not pass the marks on, so a checkpoint's second pass would lack them.
            _packing.refuse_unless(not (layer.training and torch.is_grad_enabled()), layer, {})
            setting.packing = running.packing
        if setting.packing is not None:
            _packing.refuse_unless(self._packable, layer, {"cache": setting.cache})
            kwargs = kwargs | {"seq_idx": setting.packing.ids()}  # For the stock functions.
        running.patch, running.setting = self, setting
        return args, kwargs

    def _leave_layer(self, layer: nn.Module, args: Any, output: Any) -> None:
        running.patch = running.setting = None

    def undo(self) -> None:
        """Returns the model to the stock functions."""
        while self._hooks:
            self._hooks.pop().remove()
        while self._marked:
            delattr(self._marked.pop(), MARK)
        _switches.release(self._modules)

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __getstate__(self) -> dict[str, Any]:
        owners = [x.__name__ if isinstance(x, ModuleType) else x for x in self._modules]
        return vars(self) | {"_modules": owners}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A copy of a patched model, or one that is unpickled, has a patch of its own.
        owners = {
            importlib.import_module(x) if isinstance(x, str) else x for x in state["_modules"]
        }
        vars(self).update({"left": collections.Counter(), "_marked": [], "export": False} | state)
        self._own(owners)


def _models_around(root: nn.Module, layers: set[nn.Module]) -> list[tuple[nn.Module, bool]]:
    """Each with whether it is innermost: a backbone, which makes the masks and the cache."""
    inner = [found for child in root.children() for found in _models_around(child, layers)]
    if not hasattr(root, "get_input_embeddings") or layers.isdisjoint(root.modules()):
        return inner
    return [*inner, (root, not inner)]


def patch(model: nn.Module, *, math: Math = "portable", export: bool = False) -> Patch:
    """Speeds up `model` on the CPU, until `unpatch(model)` or the result's `undo()`.

    Weights and caches stay as they are. A call that lastbit does not cover, such as one on a GPU
    outside `as_gpu`, goes to the stock function. `math` is the flavour of the exponentials.

    `torch.export` sees the stock functions, so that its program runs anywhere. With `export=True`
    the program keeps lastbit's operators and their bits, and `import lastbit` lets it load.
    """
    if not isinstance(export, bool):
        raise TypeError(f"export: expected a bool, got {type(export).__name__}")
    applied = Patch(_native.canonical("causal_conv1d", "math", math), export)
    if not isinstance(model, nn.Module):
        raise TypeError(f"model: expected a torch.nn.Module, got {type(model).__name__}")
    switched_in = functools.cache(_switches.switched_in)

    def calling(layer: nn.Module, names: Any) -> set[ModuleType]:
        return {x for x in _modeling_modules(layer) if not switched_in(x).isdisjoint(names)}

    convolving = [x for x in model.modules() if any(isinstance(y, nn.Conv1d) for y in x.children())]
    layers = [(layer, found) for layer in convolving if (found := calling(layer, KERNELS))]
    rotating = [
        (x, found) for x in _packing.attention_layers(model) if (found := calling(x, [ROPE]))
    ]
    if not layers and not rotating and not any(map(_layers.is_candidate, model.modules())):
        raise ValueError(
            "model: expected transformers' layers with a causal convolution, an RMSNorm, a gated "
            f"MLP or RoPE, got a {type(model).__name__} without any"
        )
    unpatch(model)
    applied._add_norms_and_mlps(model)
    for layer, modules in layers:
        applied._add_layer(layer, modules)
    for layer, modules in rotating:
        if all(layer is not other for other, _ in layers):
            applied._add_rotation(layer, modules)
    for around, is_backbone in _models_around(model, {layer for layer, _ in layers}):
        applied._add_model(around, is_backbone)
    return applied


def unpatch(model: nn.Module) -> None:
    """Undoes `patch`. A model that is not patched stays as it is."""
    for layer in model.modules():
        if hasattr(layer, MARK):
            getattr(layer, MARK)[0].undo()
        for hook in list(layer._forward_pre_hooks.values()):
            owner = getattr(hook, "__self__", None)
            if isinstance(owner, Patch):
                owner.undo()
