"""One call of a marked layer. Whatever a call sets up for the layers inside it ends with it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lastbit._torch.hooks import is_exporting
from lastbit.transformers import _packing
from lastbit.transformers._kernels import SCANS
from lastbit.transformers._setting import Setting, running

#: The attribute of a patched layer.
MARK = "_lastbit"

Arguments = dict[str, Any]


@dataclasses.dataclass
class Stock:
    """A `forward` that a switch stands before."""

    forward: Callable[..., Any]
    parameters: tuple[str, ...]
    module: Any = None
    helpers: dict[str, Any] = dataclasses.field(default_factory=dict)
    digest: str | None = None  # None if a program has replaced it, or one of its helpers.
    step: Any = None

    def named(self, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        return dict(zip(self.parameters, args, strict=False)) | kwargs


def has_changed(module: Any, helpers: dict[str, Any]) -> str:
    """The reason to leave a call to PyTorch, if the module no longer has these functions."""
    for name, function in helpers.items():
        if getattr(module, name, None) is not function:
            return f"{name} was replaced after patch"
    return ""


def _within(
    setting: Setting | None, function: Callable[..., Any], layer: Any, args: Any, kwargs: Arguments
) -> Any:
    # Python delivers no KeyboardInterrupt between a `finally` and a plain assignment.
    outer = running.setting
    try:
        running.setting = setting
        result = function(layer, *args, **kwargs)
    finally:
        running.setting = outer
    if setting is not None and outer is not None and outer.packing is not None:
        outer.served += setting.served
    return result


def run_layer(mark: Any, layer: nn.Module, stock: Stock, args: Any, kwargs: Arguments) -> Any:
    if type(mark) is tuple:  # From the pickle of an earlier release.
        mark = mark[0]._renew(layer)
    if mark is None or mark.patch.is_undone:
        return _within(None, stock.forward, layer, args, kwargs)
    return mark.role(mark.patch, layer, stock, args, kwargs)


def _setting(
    patch: Any,
    layer: nn.Module,
    stock: Stock,
    args: Any,
    kwargs: Arguments,
    reads_marks: bool = True,
) -> Setting:
    """With the packing that the layer's keywords mark, or else that of the model around it."""
    # An exported program is to run where lastbit is not installed, unless the patch says otherwise.
    is_left_out = not patch.export and is_exporting()
    setting, outer = Setting(patch.math, None if is_left_out else patch, layer), running.setting
    if reads_marks and _packing.is_marked(kwargs):
        setting.packing = _packing.several_in(stock.named(args, kwargs))
    elif reads_marks and outer is not None and outer.patch is None:
        setting.packing = outer.packing
    return setting


def _would_lose_packing(layer: nn.Module, kwargs: Arguments) -> bool:
    """A gradient checkpoint runs a layer again, outside its model, with only its arguments."""
    has_gradients = running.setting is not None and running.setting.has_gradients
    return has_gradients and layer.training and not _packing.is_marked(kwargs)


def run_mixer(patch: Any, layer: nn.Module, stock: Stock, args: Any, kwargs: Arguments) -> Any:
    """A layer with a convolution, and perhaps a scan."""
    setting = _setting(patch, layer, stock, args, kwargs)
    setting.cache = args[1] if len(args) > 1 else None
    for name in _packing.CACHES:
        setting.cache = kwargs.get(name, setting.cache)
    if setting.packing is None:
        may_step = stock.step is not None and not torch.compiler.is_compiling()
        if may_step and not has_changed(stock.module, stock.helpers):
            result = _within(setting, stock.step.run, setting, args, kwargs)
            if result is not None:
                return result
        return _within(setting, stock.forward, layer, args, kwargs)

    has_scan = hasattr(layer, "A_log") or hasattr(layer, "forget_gate")
    is_known = has_scan or any([".modeling_lfm" in x.__module__ for x in type(layer).__mro__])
    _packing.refuse_unless(is_known and not _would_lose_packing(layer, kwargs), layer)
    _packing.refuse_a_cache({"cache": setting.cache})
    # With the mark, a stock function raises instead of running across the sequences.
    result = _within(
        setting, stock.forward, layer, args, kwargs | {"seq_idx": setting.packing.ids()}
    )
    scanned = not has_scan or any([name in setting.served for name in SCANS])
    _packing.refuse_unless(scanned and "causal_conv1d_fn" in setting.served, layer)
    if running.setting is not None:
        running.setting.served.append(id(layer))
    return result


def run_attention(patch: Any, layer: nn.Module, stock: Stock, args: Any, kwargs: Arguments) -> Any:
    # A vision tower runs outside the backbone, and its `cu_seqlens` are its own affair.
    outer = running.setting
    is_in_tower = (outer is not None and outer.is_head) or "cu_seqlens" in stock.parameters
    setting = _setting(patch, layer, stock, args, kwargs, reads_marks=not is_in_tower)
    if setting.packing is not None and "attention_mask" in stock.parameters:
        arguments = stock.named(args, kwargs)
        given = arguments.get("attention_mask")
        mask = _packing.with_separating_mask(layer, arguments, setting.packing)
        if _would_lose_packing(layer, kwargs):
            _packing.refuse_unless(isinstance(given, Tensor) and torch.equal(given, mask), layer)
        args, kwargs = (), arguments | {"attention_mask": mask}
    return _within(setting, stock.forward, layer, args, kwargs)


@dataclasses.dataclass(frozen=True)
class Model:
    """A model that takes tokens. The innermost is the backbone, which makes masks and caches."""

    is_backbone: bool
    convolves: bool

    def __call__(
        self, patch: Any, model: nn.Module, stock: Stock, args: Any, kwargs: Arguments
    ) -> Any:
        arguments, outer = stock.named(args, kwargs), running.setting
        is_first_inside = outer is not None and outer.is_head and not outer.served
        if _packing.is_marked(arguments):
            packing = _packing.several_in(arguments)
        elif is_first_inside and outer and any([x is model for x in outer.layer.modules()]):
            packing = outer.packing  # Mamba's head drops the marks on the way to its backbone.
        else:
            packing = _packing.from_positions(model, arguments, self.convolves)
        if packing is None:
            return _within(None, stock.forward, model, args, kwargs)
        _packing.refuse_a_cache(arguments)
        reads_another = getattr(getattr(model, "config", None), "is_encoder_decoder", False)
        reads_another = reads_another or arguments.get("encoder_hidden_states") is not None
        _packing.refuse_unless(not reads_another, model)
        setting = Setting(patch.math, layer=model, packing=packing, is_head=not self.is_backbone)
        setting.has_gradients = torch.is_grad_enabled()
        if not self.is_backbone:
            result = _within(setting, stock.forward, model, args, kwargs)
            _packing.refuse_unless("backbone" in setting.served, model)
            return result

        layers = _packing.own_layers(model)
        attention = [layer for layer in layers if _packing.is_attention(layer)]
        _packing.refuse_unless(self.convolves or len(attention) > 0, model)  # Another recurrence.
        for layer in attention:
            _packing.refuse_unless(MARK in layer.__dict__, layer)
        _packing.isolate(model, stock.parameters, arguments, packing, attends=len(attention) > 0)
        setting.served.append("backbone")
        result = _within(setting, stock.forward, model, (), arguments)
        for layer in filter(_packing.convolves, layers):
            _packing.refuse_unless(id(layer) in setting.served, layer)
        return result
