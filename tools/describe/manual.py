"""The manual's reference of every operation's arguments."""

import ast

from . import prose
from .description import NUMBERS, Choice, Operation
from .package import public_nodes

_ARGUMENTS = """# Arguments

Every operation's tensors and options, by their names in C++, C and case files. A shape names each
axis by a letter, and axes with the same letter have the same length. `B` is the batch, `T` or `L`
the tokens, `H` the heads and `D` the channels; the operation's page explains the others. `...`
stands for any leading axes. [Terms](../terms.md) defines the words.

"""
_FUNCTIONS = """# Python functions

The kernels of the package `lastbit`, by operation. [The package's page](python.md) says what they
all share.

"""


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(line) + " |\n" for line in lines) + "\n"


def _operation(op: Operation) -> str:
    text = f"## {op.name}\n\n{' '.join([op.summary, *prose.axis_rules(op)])} "
    text += f"[Formulas]({op.family}.md).\n\n"
    text += (
        f"C++: `lastbit::{op.name}` on `{op.args}`. C: `lb_{op.name}` on `lb_{op.name}_args`.\n\n"
    )
    if op.group:
        text += "The tensors `PART_state` are the members of the structs `initial_state` and "
        text += f"`final_state`, of type `{op.group['type']}`.\n{op.group['note']}\n\n"
    tensors, options = [], []
    for x in op.tensors:
        name = f"`{x.name}`{' (output)' * x.is_output}"
        tensors.append([name, f"`[{x.shape}]`", prose.dtype_of(x), prose.tensor_notes(op, x)])
    for y in op.options:
        if y.choice:
            kind = f"[`{y.choice.type}`](#{y.choice.type.lower()})"
        else:
            kind = "optional " * (y.default is None) + NUMBERS[y.type][2]
        default = "" if y.required or y.default is None else f"`{str(y.default).lower()}`"
        options.append([f"`{y.name}`", kind, default, prose.option_notes(op, y)])
    text += _table(["Tensor", "Shape", "Dtype", "Notes"], tensors)
    return text + (_table(["Option", "Type", "Default", "Notes"], options) if options else "")


def _python_functions(family: str) -> str:
    text = ""
    for name, node in public_nodes(family).items():
        about = f"`{ast.unparse(node)}`"
        if isinstance(node, ast.FunctionDef):
            for argument in node.args.args + node.args.kwonlyargs:
                argument.annotation = None
            about = f"`lastbit.{name}({ast.unparse(node.args)})`\n\n{ast.get_docstring(node)}"
        text += f"### {name}\n\n{about}\n\n"
    return f"## {family}\n\n{text}"


def files(operations: list[Operation], choices: list[Choice]) -> dict[str, str]:
    text = _ARGUMENTS + "".join(map(_operation, operations))
    for choice in choices:
        listed = ", ".join(f"`{value}`" for value in choice.values)
        if any(choice.values.values()):
            listed = "\n".join(f"- `{value}`: {note}" for value, note in choice.values.items())
        text += f"## {choice.type}\n\n{choice.note}\n\n{listed}\n\n"
    families = dict.fromkeys(op.family for op in operations)
    functions = _FUNCTIONS + "".join(map(_python_functions, families))
    pages = {"arguments": text, "python-functions": functions}
    return {f"docs/reference/{name}.md": page[:-1] for name, page in pages.items()}
