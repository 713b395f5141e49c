from collections.abc import Callable

import torch
from torch import Tensor

from lastbit._torch.formulas import Arguments, Results

_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "divide": torch.div,
    "minimum": torch.minimum,
    "maximum": torch.maximum,
    # A step is flat wherever it has a slope, and autograd needs a path to both operands to say so.
    "greater": lambda a, b: (a - b).sign().relu(),
}


def binary(a: Arguments) -> Results:
    return {"y": _BINARY[a.binary_function or "add"](a.a, a.b)}


def fma(a: Arguments) -> Results:
    return {"y": a.a * a.b + a.c}


def power(a: Arguments) -> Results:
    return {"y": a.base**a.exponent}
