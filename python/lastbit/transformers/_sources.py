"""Tells a modeling file's own functions from those that a program has put in their place."""

import ast
import functools
import hashlib
import inspect
import re
import textwrap
from types import CodeType, FunctionType, MethodType
from typing import Any

from torch import nn

_LIBRARIES = ("transformers", "torch.", "kernels.", "lastbit.")


def is_stock(function: Any, namespace: dict[str, Any] | None = None) -> bool:
    """Whether it stands in the file of a library, or in that of the module with this namespace."""
    if not isinstance(function, FunctionType):
        return str(getattr(function, "__module__", "")).startswith(("transformers", "torch"))
    home, file = function.__globals__, function.__code__.co_filename
    is_known = home is namespace or home.get("__name__", "").startswith(_LIBRARIES)
    return is_known and file == home.get("__file__", file)


def plain(function: Any) -> Any:
    """Without the libraries' decorators. The `kernels` package wraps a function in a layer."""
    if isinstance(function, nn.Module):
        return plain(function.forward)
    if isinstance(function, MethodType):
        return plain(inspect.getclosurevars(function.__func__).nonlocals.get("func"))
    is_wrapper = hasattr(function, "__wrapped__") and is_stock(function)
    return plain(function.__wrapped__) if is_wrapper else function


def names_in(code: CodeType) -> set[str]:
    inner = [names_in(x) for x in code.co_consts if isinstance(x, CodeType)]
    return {*code.co_names}.union(*inner)


def helpers(function: Any, namespace: dict[str, Any]) -> dict[str, Any] | None:
    """The functions of `namespace` that it calls, at any depth. None unless all are stock."""
    found: dict[str, Any] = {}
    waiting = [function]
    for current in map(plain, waiting):
        if not is_stock(current, namespace):
            return None
        if getattr(current, "__globals__", None) is namespace:
            for name in names_in(current.__code__) - found.keys():
                if callable(value := namespace.get(name)) and not isinstance(value, type):
                    found[name] = value
                    waiting.append(value)
    return found


@functools.lru_cache(maxsize=256)
def digest(function: Any) -> str:
    """Of its statements, without comments, or the brackets that versions of Python print apart."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, SyntaxError, TypeError):  # No source is installed.
        return ""
    statements = "\n".join(map(ast.unparse, getattr(definition, "body", ())))
    return hashlib.sha256(re.sub(r"[()\s]", "", statements).encode()).hexdigest()[:16]
