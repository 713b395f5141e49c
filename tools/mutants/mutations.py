"""Small changes to a kernel's source, made by rule and not chosen one by one."""

import ast
import copy
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_SOURCE = ast.parse(Path(__file__).with_name("kernels.py").read_text())
_OPERATORS = {ast.Add: "-", ast.Sub: "+", ast.Mult: "/", ast.Div: "*"}
_COMPARISONS = {
    ast.Lt: ["{} <= {}", "{} < {} - 1"],
    ast.LtE: ["{} < {}", "{} <= {} + 1"],
    ast.Gt: ["{} >= {}"],
    ast.GtE: ["{} > {}"],
}
_FUNCTIONS = {"exp": "exp2", "exp2": "exp", "maximum": "minimum", "max": "min", "rsqrt": "sqrt"}


class Mutant(NamedTuple):
    change: str  # Empty for the kernel itself.
    source: str  # A whole module.


def _replacements(node: ast.AST) -> Iterator[str]:
    text = ast.unparse(node)
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        left, right = f"({ast.unparse(node.left)})", f"({ast.unparse(node.right)})"
        yield f"{left} {_OPERATORS[type(node.op)]} {right}"
        yield left
        if isinstance(node.op, ast.Div):
            yield f"{left} / ({right} - 1)"
    elif isinstance(node, ast.Compare):
        sides = [f"({ast.unparse(side)})" for side in (node.left, *node.comparators)]
        yield from (form.format(*sides) for form in _COMPARISONS.get(type(node.ops[0]), []))
    elif isinstance(node, ast.Constant) and isinstance(node.value, float):
        yield repr(node.value * 1.01 or 0.01)
    elif text == "-float('inf')":
        yield "0.0"
    elif isinstance(node, ast.Attribute) and node.attr in _FUNCTIONS:
        yield f"tl.{_FUNCTIONS[node.attr]}"
    elif isinstance(node, ast.AugAssign):
        yield f"{ast.unparse(node.target)} = {ast.unparse(node.value)}"
        yield "pass"
    if isinstance(node, (ast.Assign, ast.AugAssign)) and not isinstance(node.value, ast.Compare):
        target = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
        yield f"{text}; {target} = ({target} * 1.01).to({target}.dtype)"


def _sites(node: ast.AST) -> Iterator[ast.AST]:
    """All but addresses and the bounds of loops, whose mutants would leave their tensors."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, (ast.FunctionDef, ast.For)):
        children = [*node.body]
    elif isinstance(node, ast.Assign) and any(
        word in ast.unparse(node) for word in ("tl.arange", "tl.program_id")
    ):
        return
    else:
        yield node
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("tl.load", "tl.store"):
        children.remove(node.args[0])
    for child in children:
        yield from _sites(child)


def _module(function: ast.AST) -> str:
    return f"import triton\nimport triton.language as tl\n\n{ast.unparse(function)}\n"


def mutants(name: str) -> list[Mutant]:
    """The kernel of that name, and then each of its mutants."""
    function = next(x for x in _SOURCE.body if isinstance(x, ast.FunctionDef) and x.name == name)
    found = [Mutant("", _module(function))]
    for site in _sites(function):
        for text in _replacements(site):
            # A name is printed as it is, so one can stand for any expression or statement.
            is_statement = isinstance(site, ast.stmt)
            is_bare = is_statement or isinstance(site, ast.Attribute)
            stand_in = ast.Name(text if is_bare else f"({text})")
            changed = copy.deepcopy(
                function, {id(site): ast.Expr(stand_in) if is_statement else stand_in}
            )
            change = f"line {getattr(site, 'lineno', 0)}: {ast.unparse(site)} -> {text}"
            found.append(Mutant(change, _module(changed)))
    return found
