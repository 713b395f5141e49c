from collections.abc import Iterable, Mapping

from lastbit import _native
from lastbit._catalog import CATALOG


class Convention:
    """A way to call an operation: an order of its arguments, and of their axes.

    `inputs`, `outputs` and `options` are names separated by spaces; the default is all, in the
    catalog's order, but the added ones only `with_added`. `axes` gives the caller's axes of a
    tensor, such as "BDT"; an axis that only the caller or only the library has is of length 1. The
    extension rearranges strides itself, because making one transposed tensor costs as much as the
    rest of a call.
    """

    def __init__(
        self,
        operation: str,
        inputs: str | None = None,
        outputs: str | None = None,
        options: str | None = None,
        axes: Mapping[str, str | tuple[str, str]] | None = None,
        with_added: bool = False,
    ) -> None:
        described = CATALOG[operation]
        self.operation = operation

        def chosen(names: str | None, known: Iterable[str]) -> tuple[str, ...]:
            usual = [name for name in known if with_added or name not in described.added]
            return tuple(usual if names is None else names.split())

        self.inputs = chosen(inputs, described.inputs)
        self.outputs = chosen(outputs, described.outputs)
        self.options = chosen(options, described.options)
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
