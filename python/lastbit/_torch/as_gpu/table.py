"""The table of replacements, which the other modules fill."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from lastbit._report import OpenBlocks
from lastbit._torch.as_gpu.rehearsal import Rehearsal, as_called
from lastbit._torch.hooks import OpOverload


class Note:
    """Tells a replacement the mode, and takes its doubts about the present call to the reports."""

    __slots__ = ("_name", "_open", "mode")

    def __init__(self, name: str, open_blocks: OpenBlocks) -> None:
        self._name, self._open, self.mode = name, open_blocks, open_blocks.mode

    def __call__(self, reason: str) -> None:
        """Why the call is not known to have the stock GPU's bits."""
        self._open.note(f"{self._name}: {reason}")

    def varies(self, reason: str) -> None:
        """Why its bits may even depend on the machine."""
        self._open.note_varying(f"{self._name}: {reason}")


ignore = Note("", OpenBlocks())
"""For the steps of a call that has been reported already. They take the fixed orders."""

Replacement = Callable[..., Any]
"""Takes a `Note` and the operator's arguments. It returns None where PyTorch's result is exact."""

_Function = TypeVar("_Function", bound=Replacement)


class Entry(NamedTuple):
    replacement: Replacement
    rehearsal: Rehearsal | None


OVERLOADS: dict[str, Entry] = {}
FAMILIES: dict[str, Replacement] = {}


class Unknown(Exception):
    """A replacement cannot serve these arguments. The text goes on from the operator's name."""


def replaces(
    *names: str, rehearsal: Rehearsal | None = as_called
) -> Callable[[_Function], _Function]:
    """A name is that of one overload in `aten`, such as "add.Tensor", or "exp" for the default.

    Its in-place and `out=` forms follow. Without a `rehearsal`, the replacement must itself give
    PyTorch's strides, and raise something wherever PyTorch does.
    """

    def register(replacement: _Function) -> _Function:
        OVERLOADS.update(dict.fromkeys(names, Entry(replacement, rehearsal)))
        return replacement

    return register


def watches(families: str) -> Callable[[_Function], _Function]:
    """For every form of these operators. The function takes the operator first, then a `Note`."""

    def register(watcher: _Function) -> _Function:
        FAMILIES.update(dict.fromkeys(families.split(), watcher))
        return watcher

    return register


def family_of(operator: OpOverload) -> str:
    """The name that an operator shares with its other overloads and its in-place form."""
    name: str = operator.overloadpacket.__name__
    return name if name.endswith("__") else name.removesuffix("_")
