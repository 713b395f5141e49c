"""Finds what an operator of PyTorch's becomes, in its plain, in-place and `out=` forms."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._ops import OpOverload

Note = Callable[[str], None]
"""Reports why the present call lies outside the range where the stock GPU is known to agree."""

Replacement = Callable[..., Any]
"""Takes a `Note` and the operator's arguments. It returns None where PyTorch's result is exact."""

_Function = TypeVar("_Function", bound=Replacement)
_REPLACEMENTS: dict[str, Replacement] = {}


class Unknown(Exception):
    """A replacement cannot serve these arguments. The text goes on from the operator's name."""


def ignore(reason: str) -> None:
    """A `Note` for the steps of a call that has been reported already."""


def replaces(*names: str) -> Callable[[_Function], _Function]:
    """A name is that of one overload in `aten`, such as "add.Tensor", or "exp" for the default."""

    def register(replacement: _Function) -> _Function:
        _REPLACEMENTS.update(dict.fromkeys(names, replacement))
        return replacement

    return register


def family_of(operator: OpOverload) -> str:
    """The name that an operator shares with its other overloads and its in-place form."""
    name: str = operator.overloadpacket.__name__
    return name if name.endswith("__") else name.removesuffix("_")


def _parameters(operator: OpOverload) -> list[tuple[str, str]]:
    return [(a.name, str(a.type)) for a in operator._schema.arguments if not a.is_out]


_PLACEMENT = ("dtype", "layout", "device", "pin_memory")


def _plain_form(operator: OpOverload) -> OpOverload | None:
    packet = getattr(torch.ops.aten, family_of(operator), None)
    wanted = _parameters(operator)
    for name in [] if packet is None else packet.overloads():
        other = getattr(packet, name)
        found = _parameters(other)
        # A factory's `out` stands for its dtype and device.
        if not other._schema.is_mutable and found[: len(wanted)] == wanted:
            if tuple(name for name, _ in found[len(wanted) :]) in ((), _PLACEMENT):
                return other
    return None


def _store(label: str, result: Tensor, target: Tensor, resizes: bool) -> Tensor:
    if not torch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(
            f"{label}: expected a dtype that holds {result.dtype}, got {target.dtype}"
        )
    if target.shape != result.shape and not resizes:
        raise RuntimeError(f"{label}: expected shape {[*result.shape]}, got {[*target.shape]}")
    return (target if target.shape == result.shape else target.resize_(result.shape)).copy_(result)


def _writing_form(operator: OpOverload, plain: OpOverload, replacement: Replacement) -> Replacement:
    outs = [a.name for a in operator._schema.arguments if a.is_out]
    takes_dtype = any(a.name == "dtype" and a.kwarg_only for a in plain._schema.arguments)
    takes_device = any(a.name == "device" for a in plain._schema.arguments)

    def write(note: Note, *args: Any, **kwargs: Any) -> Any:
        targets = {name: kwargs.pop(name) for name in outs} or {"self": args[0]}
        first = next(iter(targets.values()))
        if takes_dtype and kwargs.get("dtype") is None:
            kwargs["dtype"] = first.dtype
        if takes_device:
            kwargs["device"] = first.device
        results = replacement(note, *args, **kwargs)
        if results is None:
            return None
        results = results if isinstance(results, tuple) else (results,)
        stored = [
            _store(f"{operator}: {name}", result, target, bool(outs))
            for result, (name, target) in zip(results, targets.items(), strict=True)
        ]
        return stored[0] if len(stored) == 1 else tuple(stored)

    return write


@functools.cache
def replacement_of(operator: OpOverload) -> Replacement | None:
    if operator.namespace != "aten":
        return None
    replacement = _REPLACEMENTS.get(operator.__name__.removesuffix(".default"))
    if replacement is not None or not operator._schema.is_mutable:
        return replacement
    plain = _plain_form(operator)
    replacement = None if plain is None else replacement_of(plain)
    return (
        None
        if plain is None or replacement is None
        else _writing_form(operator, plain, replacement)
    )
