"""Where each axis gets its length. The C++ checks and Python's traced shapes follow one plan."""

from dataclasses import dataclass, field
from typing import Any

from .description import Operation, Tensor, names_in


@dataclass
class Source:
    tensor: Tensor
    position: int  # Negative where the tensor may have any rank.
    divisor: int = 1


@dataclass
class Size:
    """The first of `sources` that is present gives it; an option comes before them."""

    name: str
    sources: list[Source] = field(default_factory=list)


def _until_required(sources: list[Source]) -> list[Source]:
    required = [not source.tensor.optional and not source.tensor.is_output for source in sources]
    return sources[: required.index(True) + 1] if any(required) else sources


def sizes_of(op: Operation) -> list[Size]:
    """The axes that tensors give. Offsets and slots give the numbers of sequences and states."""
    offsets, slots = op.indices("offsets"), op.indices("slots")
    taken = [option.name for option in op.options]
    taken += names_in(offsets.shape) if offsets else []
    taken += op.input(slots.pool).axes[:1] if slots else []
    sizes: list[Size] = []
    for name, axis in op.axes.items():
        found: list[Any] = []
        for tensor in op.tensors:
            # A wanted output may choose a length that an option could, but only for a state.
            if tensor.indices or tensor.is_output and not (tensor.succeeds and axis.option):
                continue
            if found and tensor.dtype and not tensor.is_output:
                continue
            for position, written in enumerate(tensor.axes):
                factor, _, rest = written.rpartition(" * ")
                if rest == name and (factor == "" or factor.isdigit()):
                    offset = len(tensor.axes) * tensor.has_any_rank
                    found.append(Source(tensor, position - offset, int(factor or 1)))
        listed = [x for x in op.inputs if x.indices == "rows" and name in x.axes]
        found = found or [Source(x, x.axes.index(name)) for x in listed]
        # A list decides its own length, and other tensors must follow it.
        lists = [x for x in op.inputs if x.indices == "list" and x.axes[-1] == name]
        found = [Source(x, len(x.axes) - 1) for x in lists] or found
        found += [
            source for size in sizes if size.name == axis.otherwise for source in size.sources
        ]
        if found and name not in taken:
            sizes.append(Size(name, _until_required(found)))
    return sizes


def leading_sources(op: Operation) -> list[Source]:
    """The tensors that give `...`, each with the number of its named axes, negated."""
    tensors = [x for x in op.inputs if x.has_any_rank and not x.dtype]
    return _until_required([Source(tensor, -len(tensor.axes)) for tensor in tensors])
