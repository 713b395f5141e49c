"""What the tools know of an operation: tools/ops/FAMILY/NAME.toml, and the names of its sizes."""

import json
import re
from functools import cache
from typing import Any

from .description import ROOT, Operation, Tensor, names_in, read_toml

Keys = dict[str, Any]
_KEYS = """generate sizes sizes_with options spelled when suite awkward bench inputs outputs states
transposed side_by_side verified lane_operations multiplying_share scratch_grows variants rows
in_f32_only in_16_bits_only"""
#: The defaults of an operation whose only sizes are `R` rows of `D` elements.
_ON_ROWS: Keys = {
    "bench": {"verified": {"R": 512}},
    "awkward": {"friendly": "50..240,2048", "work": "R * D", "row": "D"},
}


def knowledge(op: Operation) -> Keys:
    """Its own tables, over what they borrow."""
    return _read(op.family, op.name)


@cache
def _read(family: str, name: str) -> Keys:
    own = read_toml(ROOT / f"tools/ops/{family}/{name}.toml")
    lender = own.pop("borrows", None)
    if unknown := {*own, *own.get("generate", ()), *own.get("bench", ())} - {*_KEYS.split()}:
        raise ValueError(f"{name}: expected keys among {_KEYS}, got {sorted(unknown)}")
    lent = read_toml(next(ROOT.glob(f"tools/ops/*/{lender}.toml"))) if lender else {}
    keys = _over(lent, own)
    return (
        _over(_ON_ROWS, keys) if [*assignments(keys["generate"]["sizes"])] == ["R", "D"] else keys
    )


def _over(defaults: Keys, own: Keys) -> Keys:
    return {table: defaults.get(table, {}) | own.get(table, {}) for table in defaults | own}


def evaluate(expression: str, sizes: dict[str, Any]) -> int:
    if expression in sizes:
        return int(sizes[expression])
    arithmetic = expression.removesuffix(" or 1").replace("/", "//")
    return int(eval(arithmetic, {"__builtins__": {}}, sizes))


def axes_of(tensor: Tensor, lone: list[str]) -> list[str]:
    """With `...` as R, or as `lone` if it is the whole shape."""
    return (["R"] if tensor.axes else lone) * tensor.has_any_rank + tensor.axes


def spelling(op: Operation) -> dict[str, str]:
    """The generator's names for what shapes call otherwise."""
    spelled = {}
    if offsets := op.indices("offsets"):
        spelled[names_in(offsets.shape)[0]] = "sequences"
    if slots := op.indices("slots"):
        spelled[op.input(slots.pool).axes[0]] = "slots"
    return spelled | knowledge(op)["generate"].get("spelled", {})


def generated_axes(op: Operation, tensor: Tensor) -> list[str]:
    """A tensor's lengths, as expressions of the sizes of `lastbit gen`."""
    spelled = spelling(op)

    def renamed(axis: str) -> str:
        return re.sub(r"\w+", lambda name: spelled.get(name[0], name[0]), axis).replace(" ", "")

    lone = ["R"] if op.inputs[0].axes else ["R", "D"]
    return [spelled.get(axis) or renamed(axis) for axis in axes_of(tensor, lone)]


def size_options(op: Operation) -> dict[str, str]:
    """The options that repeat a size."""
    repeated = {axis.option: name for name, axis in op.axes.items() if axis.option} | spelling(op)
    return {x.name: repeated[x.name] for x in op.options if x.name in repeated}


def assignments(text: str) -> dict[str, str]:
    return dict(part.split("=") for part in text.split(",") if part)


def size_expressions(op: Operation, given: str) -> dict[str, str]:
    """All of the sizes, as `lastbit gen --shape` reads them."""
    expressions = assignments(knowledge(op)["generate"]["sizes"])
    for name, size in zip([*expressions], given.split(","), strict=False):
        expressions[size.partition("=")[0] if "=" in size else name] = size.rpartition("=")[2]
    return expressions


def as_json(**tables: list[Keys]) -> str:
    """With a line for each row, so that a change shows in a diff."""
    lines = {name: ",\n".join(map(json.dumps, rows)) for name, rows in tables.items()}
    return "{" + ",\n".join(f'"{name}": [\n{rows}\n]' for name, rows in lines.items()) + "}\n"
