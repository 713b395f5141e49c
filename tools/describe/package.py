"""What the Python package knows of the operations: their arguments, and their shapes in a trace."""

import ast
import itertools

from .description import DTYPE_TABLE, NUMBERS, ROOT, Choice, Operation, Tensor, names_in
from .sizes import Source, leading_sources, sizes_of


def _option_types(op: Operation) -> dict[str, str]:
    return {x.name: "str" if x.choice else NUMBERS[x.type][2] for x in op.options}


def _description(op: Operation) -> str:
    members = {
        "family": op.family,
        "inputs": tuple(x.name for x in op.inputs),
        "outputs": tuple(x.name for x in op.outputs),
        "options": _option_types(op),
        "axes": {x.name: tuple(x.axes) for x in op.tensors if not x.has_any_rank},
        "indices": tuple(x.name for x in op.inputs if x.indices),
        "states": op.states,
        "pools": tuple(op.pools),
        "added": tuple(name for name, x in op.members.items() if x.added),
        "moved": {x.name: tuple(x.moves) for x in op.tensors if x.moves},
        "memory_order": {x.name: x.order for x in op.outputs if x.order},
        "length_options": {
            op.axes[size.name].option: (source.tensor.name, source.position)
            for size in sizes_of(op)
            for source in size.sources
            if source.tensor.is_output
        },
        "gradient": op.gradient,
    }
    listed = "".join(f"        {name}={value!r},\n" for name, value in members.items())
    return f"    {op.name!r}: Description(\n{listed}    ),\n"


def _catalog(operations: list[Operation], choices: list[Choice]) -> str:
    text = "from typing import Literal\n\nfrom lastbit._description import Description\n\n"
    for choice in choices:
        text += f"{choice.type} = Literal{[v for v in choice.values if v != 'automatic']!r}\n"
    return f"{text}\nCATALOG = {{\n{''.join(map(_description, operations))}}}\n"


def _form(op: Operation) -> str:
    """Only the required tensors in front may come by position. A state's successor is `new_`.

    mypy alone enforces that, since Python fills in keyword-only defaults more slowly.
    """
    inputs, options = [x.name for x in op.inputs], _option_types(op)
    outputs = {"new_" * (x.name in inputs) + x.name: x for x in op.outputs}
    leading = [f"{x.name}: Any" for x in itertools.takewhile(lambda x: not x.optional, op.inputs)]
    named = [f"{name}: Any = None" for name in inputs[len(leading) :]]
    named += [f"{name}: Any = {False if x.optional else None}" for name, x in outputs.items()]
    named += [f"{name}: {kind} | None = None" for name, kind in options.items()]
    tuples = [f"({''.join(f'{x}, ' for x in names)})" for names in (inputs, outputs, options)]
    return f"""class {"".join(map(str.capitalize, op.name.split("_")))}(Form):
    operation = {op.name!r}
    if TYPE_CHECKING:
        def call(self, {", ".join([*leading, "*", *named])}) -> tuple[Any, ...]: ...
    else:
        def call(self, {", ".join([*leading, *named])}):
            return self.run({", ".join(tuples)})
"""


def _first_present(tensors: list[Tensor], values: list[str]) -> str:
    steps = [f"{value} if a.{x.name} is not None else " for x, value in zip(tensors, values)]  # noqa: B905
    return "".join(steps[: len(values) - 1]) + values[-1]


def _length(source: Source) -> str:
    divisor = f" // {source.divisor}" * (source.divisor > 1)
    tensor = f"a.{source.tensor.name}"
    length = f"{tensor}.shape[{source.position}]{divisor}"
    if (blocks := source.tensor.blocks) and source.position == len(source.tensor.axes) - 1:
        decoded = f"{length} // {blocks['bytes']} * {blocks['elements']}"
        return f"{decoded} if {tensor}.dtype == torch.uint8 else {length}"
    return length


def _shapes(op: Operation) -> str:
    used = {name for tensor in op.outputs for name in names_in(tensor.shape)}
    used |= {n for name in used & {*op.axes} for n in names_in(op.axes[name].default)} | {"B"}
    lines = [
        f"{x.name} = 0 if a.{x.name} is None else a.{x.name}" for x in op.options if x.name in used
    ]
    for size in (size for size in sizes_of(op) if size.name in used):
        sources, axis = [x for x in size.sources if not x.tensor.is_output], op.axes[size.name]
        tensors, lengths = [x.tensor for x in sources], [*map(_length, sources)]
        if axis.option:
            lengths.append(f"{axis.default or 0} if a.{axis.option} is None else a.{axis.option}")
        lines.append(f"{size.name} = {_first_present(tensors, lengths)}")
    if offsets := op.indices("offsets"):
        count = f"B if a.{offsets.name} is None else a.{offsets.name}.shape[0] - 1"
        lines.append(f"{names_in(offsets.shape)[0]} = {count}")
    slots = op.indices("slots")
    if slots and op.states[slots.pool]:
        count = f"{slots.shape} if a.{slots.name} is None else a.{slots.pool}.shape[0]"
        lines.append(f"{op.input(slots.pool).axes[0]} = {count}")
    if sources := leading_sources(op):
        shapes = [f"a.{x.tensor.name}.shape[:{x.position or ''}]" for x in sources]
        lines.append(f"leading = {_first_present([x.tensor for x in sources], shapes)}")
    lines.append("return {")
    for x in op.outputs:
        fixed = DTYPE_TABLE.rows.get(x.dtype)
        models = [] if fixed else [op.input(name) for name in x.dtype.split(" or ")]
        dtypes = [f"torch.{fixed.python}"] if fixed else [f"a.{m.name}.dtype" for m in models]
        if slots and x.succeeds in op.pools:
            models, dtypes = [slots, *models], [f"a.{x.succeeds}.dtype", *dtypes]
        shape = ", ".join(["*leading"] * x.has_any_rank + x.axes)
        dtype = _first_present(models, dtypes)
        if x.instead_of_fp8:
            wider = DTYPE_TABLE.rows[x.instead_of_fp8].python
            dtype = f"torch.{wider} if ({dtype}).itemsize == 1 else ({dtype})"
        lines.append(f"    {x.name!r}: lambda: (({shape},), {dtype}),")
    body = "".join(f"    {line}\n" for line in [*lines, "}"])
    return f"def {op.name}(a: Arguments) -> Outputs:\n{body}"


def public_nodes(family: str) -> dict[str, ast.stmt]:
    """A family's typed functions, and the assignments that give one a second name."""
    nodes: dict[str, ast.stmt] = {}
    for node in ast.parse((ROOT / f"python/lastbit/_ops/{family}.py").read_text()).body:
        if isinstance(node, ast.FunctionDef):
            nodes[node.name] = node
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Name):
            nodes[ast.unparse(node.targets[0])] = node
    return {name: node for name, node in nodes.items() if not name.startswith("_")}


def _functions(operations: list[Operation]) -> str:
    names = {op.family: [*public_nodes(op.family)] for op in operations}
    text = "".join(f"from lastbit._ops.{x} import {', '.join(own)}\n" for x, own in names.items())
    return f"{text}\n__all__ = {[name for own in names.values() for name in own]!r}\n"


def files(operations: list[Operation], choices: list[Choice]) -> dict[str, str]:
    shapes = (
        '"""The outputs\' shapes and dtypes, from sizes that may be symbolic."""\n\n'
        "from collections.abc import Callable, Sequence\n"
        "from types import SimpleNamespace as Arguments\n\nimport torch\n\n"
        "Outputs = dict[str, Callable[[], tuple[Sequence[int], torch.dtype]]]\n\n\n"
    )
    forms = "from typing import TYPE_CHECKING, Any\n\nfrom lastbit._form import Form\n"
    return {
        "python/lastbit/_ops/_forms.py": "\n\n".join([forms, *map(_form, operations)]),
        "python/lastbit/_catalog.py": _catalog(operations, choices),
        "python/lastbit/_functions.py": _functions(operations),
        "python/lastbit/_torch/shapes.py": shapes + "\n\n".join(map(_shapes, operations)),
    }
