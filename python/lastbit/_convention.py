from collections.abc import Mapping

from lastbit import _native
from lastbit._catalog import CATALOG

Axes = Mapping[str, str | tuple[str, str]]


class Convention:
    """A way to call an operation: with the catalog's arguments, and some order of their axes.

    `axes` gives the caller's axes of a tensor, such as "BDT"; an axis that only the caller or only
    the library has is of length 1. The extension rearranges strides itself, because making one
    transposed tensor costs as much as the rest of a call.
    """

    def __init__(self, operation: str, axes: Axes | None = None) -> None:
        described = CATALOG[operation]
        self.operation = operation
        self.inputs, self.outputs = described.inputs, described.outputs
        self.options = tuple(described.options)
        self.indices = described.indices
        self.axes = dict.fromkeys(self.inputs + self.outputs, ("", ""))
        for name, theirs in (axes or {}).items():
            ours = "".join(described.axes[name])
            self.axes[name] = (theirs, ours) if isinstance(theirs, str) else theirs
        like = described.memory_order
        self.plan = _native.Plan(
            operation,
            tuple((name, *self.axes[name]) for name in self.inputs),
            tuple((name, *self.axes[name], like.get(name, "")) for name in self.outputs),
            self.options,
        )
