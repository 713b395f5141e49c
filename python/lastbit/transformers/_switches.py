"""Puts switches into modeling files and their classes, for as long as any patch needs them.

A switch leads to a kernel only for a patched model, so others of the same family stay as they are.
"""

import collections
import functools
import inspect
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import nn

from lastbit.transformers._kernels import COUNTED_AS, DECLINED, KERNELS
from lastbit.transformers._layers import rope_kernel
from lastbit.transformers._packing import Packing
from lastbit.transformers._setting import Setting
from lastbit.transformers._steps import Step, find_step

Owner = ModuleType | type
Function = Callable[..., Any]

ROPE = "apply_rotary_pos_emb"
#: The attribute of a patched norm or MLP: its patch, and its form.
MARK = "_lastbit"


class _Running(threading.local):
    """The layer that this thread is in."""

    patch: Any = None
    setting: Setting | None = None
    packing: Packing | None = None  # What the model around it was called with.


running = _Running()
# For each owner: the patches that use it, and its own functions.
_users: collections.Counter[Owner] = collections.Counter()
_originals: dict[Owner, dict[str, Function]] = {}
_lock = threading.RLock()


def _unwrapped(stock: Function) -> Function:
    """With the `kernels` package installed, a function is wrapped in a layer."""
    return stock.forward if isinstance(stock, nn.Module) else stock


def _replaceable(module: ModuleType) -> dict[str, Function]:
    """The kernels of the module's functions, where those still take what the kernel takes."""
    found = {}
    for name, kernel in KERNELS.items():
        if (stock := getattr(module, name, None)) is None:
            continue
        known = [*inspect.signature(kernel).parameters][1:]
        taken = inspect.signature(_unwrapped(stock)).parameters
        if "args" in known or set(taken) <= {"self", "args", *known}:
            found[name] = kernel
    if hasattr(module, ROPE) and (rope := rope_kernel(getattr(module, ROPE))) is not None:
        found[ROPE] = rope
    return found


def switched_in(module: ModuleType) -> set[str]:
    """The names that have, or would get, a switch."""
    with _lock:
        return set(_originals[module] if module in _originals else _replaceable(module))


def stock_forward(kind: type) -> Function:
    with _lock:
        return _originals[kind]["forward"] if kind in _originals else vars(kind)["forward"]


def _is_left_out(patch: Any) -> bool:
    """Whether a program is being exported that should run where lastbit is not installed."""
    # PyTorch 2.11 takes is_exporting() to be true under torch.compile too, but its flag is right.
    flag = getattr(torch.compiler, "_is_exporting_flag", None)
    return (torch.compiler.is_exporting() if flag is None else flag) and not patch.export


def _count(patch: Any, name: str, result: Any) -> None:
    if torch.compiler.is_compiling():
        return
    if isinstance(result, str):
        patch.left[f"{name}: {result}"] += 1
    else:
        patch.calls[name] += 1


def _function_switch(name: str, kernel: Function, stock: Function) -> Function:
    counted_as = COUNTED_AS.get(name, (name, name))

    def switched(*args: Any, **kwargs: Any) -> Any:
        patch, setting = running.patch, running.setting
        if patch is None or setting is None or _is_left_out(patch):
            return stock(*args, **kwargs)
        result = kernel(setting, *args, **kwargs)
        if result is DECLINED:
            return None
        _count(patch, name if isinstance(result, str) else counted_as[int(setting.is_step)], result)
        return stock(*args, **kwargs) if isinstance(result, str) else result

    return functools.update_wrapper(switched, stock, updated=())


def _forward_switch(stock: Function) -> Function:
    def switched(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        mark = getattr(self, MARK, None)
        if mark is None or _is_left_out(mark[0]):
            return stock(self, *args, **kwargs)
        patch, form = mark
        if not args or kwargs.keys() - {"gate"}:
            result = "called with keywords"
        else:
            result = form.run(patch.math, self, *args, **kwargs)
        _count(patch, form.name, result)
        return stock(self, *args, **kwargs) if isinstance(result, str) else result

    return functools.update_wrapper(switched, stock, updated=())


def _step_switch(stock: Function, step: Step) -> Function:
    def switched(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        setting = running.setting
        if setting is None or setting.layer is not self or torch.compiler.is_compiling():
            return stock(self, *args, **kwargs)
        calls, result = running.patch.calls, step.run(setting, *args, **kwargs)
        if result is None:
            return stock(self, *args, **kwargs)
        calls["causal_conv1d_update"] += 1
        calls[step.scan] += 1
        return result

    return functools.update_wrapper(switched, stock, updated=())


def acquire(owner: Owner) -> None:
    with _lock:
        _users[owner] += 1
        if _users[owner] > 1:
            return
        if isinstance(owner, type):
            stock = vars(owner)["forward"]
            _originals[owner], step = {"forward": stock}, find_step(stock)
            switch = _forward_switch(stock) if step is None else _step_switch(stock, step)
            setattr(owner, "forward", switch)  # noqa: B010
            return
        kernels = _replaceable(owner)
        _originals[owner] = {name: getattr(owner, name) for name in kernels}
        for name, stock in _originals[owner].items():
            switch = _function_switch(name, kernels[name], _unwrapped(stock))
            if isinstance(stock, nn.Module):
                # The layer stays in its place, where `kernels` looks for it to unpickle any model.
                stock.forward = switch
            else:
                setattr(owner, name, switch)


def release(owners: set[Owner]) -> None:
    with _lock:
        while owners:
            owner = owners.pop()
            _users[owner] -= 1
            for name, stock in _originals.pop(owner).items() if _users[owner] == 0 else ():
                if isinstance(stock, nn.Module):
                    del stock.forward
                else:
                    setattr(owner, name, stock)
