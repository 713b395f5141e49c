"""Puts switches into modeling files and their classes, for as long as any patch needs them.

A switch leads to a kernel only inside a layer that has a patch's mark, so other models of the same
family stay as they are.
"""

import collections
import functools
import importlib
import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any

from torch import nn

from lastbit._torch.hooks import without_modes
from lastbit.transformers import _sources, _trials
from lastbit.transformers._kernels import COUNTED_AS, DECLINED, KERNELS
from lastbit.transformers._layers import rope_kernel
from lastbit.transformers._scopes import MARK, Stock, has_changed, run_layer
from lastbit.transformers._setting import running
from lastbit.transformers._steps import find_step

Owner = str | type
"""A modeling file, by its module's name, or a class that defines `forward`."""
Function = Callable[..., Any]

ROPE = "apply_rotary_pos_emb"

_users: collections.Counter[Owner] = collections.Counter()
_lock = threading.RLock()


def is_switch(function: Any) -> bool:
    function = vars(function).get("forward") if isinstance(function, nn.Module) else function
    return getattr(function, "__globals__", None) is globals()


def _skippable_helpers(function: Function, module: Any) -> dict[str, Any] | None:
    """What a replacement would skip, unless any of that is not known to do what it always did."""
    found = _sources.helpers(function, vars(module))
    is_known = found is not None and all(is_switch(found[x]) for x in found if x in KERNELS)
    return found if is_known else None


def _function_switch(module: Any, name: str, stock: Function) -> Function | None:
    helpers, function = _skippable_helpers(stock, module), _sources.plain(stock)
    if helpers is None:
        return None
    with without_modes():
        kernel = rope_kernel(function) if name == ROPE else KERNELS[name]
        if kernel is None or (name != ROPE and not _trials.agrees(name, function, kernel)):
            return None
    counted_as = COUNTED_AS.get(name, (name, name))

    def switched(*args: Any, **kwargs: Any) -> Any:
        setting = running.setting
        if setting is None or setting.patch is None:
            return stock(*args, **kwargs)
        result = has_changed(module, helpers) or kernel(setting, *args, **kwargs)
        if result is DECLINED:
            return None
        if not isinstance(result, str):
            setting.note(counted_as[int(setting.is_step)])
            return result
        setting.patch._count(name, result)
        return stock(*args, **kwargs)

    return functools.update_wrapper(switched, stock, updated=())


def _forward_switch(kind: type, forward: Function) -> Function:
    module, function = sys.modules[kind.__module__], _sources.plain(forward)
    helpers = _skippable_helpers(forward, module)
    stock = Stock(forward, (*inspect.signature(forward).parameters,)[1:], module)
    if helpers is not None:
        stock.helpers, stock.digest = helpers, _sources.digest(function)
        stock.step = find_step(stock.digest, helpers)

    @functools.wraps(forward)
    def switched(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        mark = self.__dict__.get(MARK)
        if mark is None and running.setting is None:
            return forward(self, *args, **kwargs)
        return run_layer(mark, self, stock, args, kwargs)

    return switched


def _functions_of(owner: Owner) -> tuple[Any, dict[str, Any]]:
    """A function comes after those that it calls."""
    home, names = (
        (owner, ["forward"])
        if isinstance(owner, type)
        else (importlib.import_module(owner), [*KERNELS, ROPE])
    )
    return home, {name: vars(home)[name] for name in names if name in vars(home)}


def left_in(owner: str) -> list[str]:
    """The functions that have a kernel's name, and got no switch."""
    return [name for name, x in _functions_of(owner)[1].items() if not is_switch(x)]


def acquire(owner: Owner, held: set[Owner]) -> None:
    with _lock:
        if owner in held:
            return
        home, functions = _functions_of(owner)
        held.add(owner)
        _users[owner] += 1
        for name, stock in functions.items():
            if is_switch(stock):
                continue
            if isinstance(owner, type):
                setattr(home, name, _forward_switch(owner, stock))
                continue
            # A `kernels` layer stays in its place, where that package looks for it to unpickle.
            holder, key = (stock, "forward") if isinstance(stock, nn.Module) else (home, name)
            if switch := _function_switch(home, name, getattr(holder, key)):
                setattr(holder, key, switch)


def release(held: set[Owner]) -> None:
    """What a program has since put in a switch's place stays there."""
    with _lock:
        while held:
            owner = held.pop()
            _users[owner] -= 1
            home, functions = _functions_of(owner)
            for name, switch in functions.items():
                if _users[owner] > 0 or not is_switch(switch):
                    continue
                if isinstance(switch, nn.Module):
                    del switch.forward
                else:
                    setattr(home, name, switch.__wrapped__)
