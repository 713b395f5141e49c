"""The one road from a Python function to a kernel."""

import sys
from typing import Any

from lastbit._convention import Axes, Convention


def _ask_if_torch_is_there() -> bool:
    """Gives way to PyTorch's own function, since looking for that costs 2% of a small call."""
    global _is_compiling
    compiler = sys.modules.get("torch.compiler")
    if compiler is not None and not compiler.is_dynamo_compiling():
        _is_compiling = compiler.is_dynamo_compiling
    return compiler is not None and compiler.is_dynamo_compiling()


_is_compiling = _ask_if_torch_is_there


class Form(Convention):
    """Each operation has a subclass in `_ops/_forms.py`, whose `call` is `run` with names."""

    def __init__(self, axes: Axes | None = None) -> None:
        super().__init__(self.operation, axes)

    def run(
        self, inputs: tuple[Any, ...], outputs: tuple[Any, ...], options: tuple[Any, ...] = ()
    ) -> tuple[Any, ...]:
        """Returns a tuple of the outputs. Each is an array, True or None (new), or False (none)."""
        if not _is_compiling():
            results = self.plan.run(inputs, outputs, options, False)
            if results is not None:
                return results
        arrays = self._with_index_arrays(inputs)
        if arrays is not None:
            return self.run(arrays, outputs, options)
        from lastbit._torch.dispatch import dispatch

        return dispatch(self, inputs, outputs, options)

    def _with_index_arrays(self, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """The inputs with all indices as arrays of the call's kind, or None if they are already."""
        model = inputs[0]
        on_torch = hasattr(model, "is_cuda")
        converted = list(inputs)
        changed = False
        for position, (name, value) in enumerate(zip(self.inputs, inputs, strict=True)):
            if name not in self.indices or value is None or hasattr(value, "is_cuda"):
                continue
            if on_torch or not hasattr(value, "__array_struct__"):
                converted[position] = _index_array(f"{self.operation}: {name}", value, model)
                changed = True
        return tuple(converted) if changed else None


def _index_array(label: str, value: Any, model: Any) -> Any:
    if not isinstance(value, (list, tuple, range)) and not hasattr(value, "__array_struct__"):
        got = type(value).__name__
        raise TypeError(f"{label}: expected an array or a list of integers, got {got}")
    try:
        if hasattr(model, "is_cuda"):
            import torch

            dtype = torch.int64 if len(value) == 0 else None
            return torch.tensor(value, dtype=dtype, device=model.device)
        import numpy as np

        return np.array(value, np.int64 if len(value) == 0 else None)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{label}: expected an array or a list of integers ({error})") from None


def parts(operation: str, argument: str, value: Any, names: tuple[str, ...]) -> tuple[Any, ...]:
    """The members of an argument that is a tuple of tensors, or as many Nones."""
    if type(value) is tuple and len(value) == len(names):
        return value
    if value is None:
        return (None,) * len(names)
    if isinstance(value, (tuple, list)) and len(value) == len(names):
        return tuple(value)
    expected = f"{operation}: {argument}: expected ({', '.join(names)}) or None"
    if isinstance(value, (tuple, list)):
        raise ValueError(f"{expected}, got {len(value)} items")
    raise TypeError(f"{expected}, got {type(value).__name__}")
