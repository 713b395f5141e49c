"""The one road from a Python function to a kernel."""

import sys
from collections.abc import Mapping
from typing import Any

from lastbit import _native

CATALOG = _native.catalog()

# A new output has the memory order of this input, so that a layout survives a call.
MEMORY_ORDER: dict[str, dict[str, str]] = {
    "causal_conv1d": {"y": "x", "final_state": "initial_state"},
    "causal_conv1d_states": {"final_state": "initial_state"},
    "causal_conv1d_update": {"y": "x"},
    "causal_conv1d_backward": {
        "dx": "x",
        "d_weight": "weight",
        "d_residual": "x",
        "d_initial_state": "initial_state",
    },
    "gated_delta_rule": {"final_state": "initial_state"},
}


class Form:
    """A calling convention of an operation: an order of its arguments, and of their axes.

    `inputs`, `outputs` and `options` are names from the catalog, separated by spaces. `axes` maps
    a tensor's name to the caller's axes and the library's, such as `("BDT", "BTD")`; an axis that
    only one of them has is of length 1. The extension rearranges strides itself, because making
    one transposed tensor costs as much as the rest of a call.
    """

    def __init__(
        self,
        operation: str,
        inputs: str,
        outputs: str,
        options: str = "",
        axes: Mapping[str, tuple[str, str]] | None = None,
    ) -> None:
        self.operation = operation
        self.inputs = tuple(inputs.split())
        self.outputs = tuple(outputs.split())
        self.options = tuple(options.split())
        self.axes = {name: (axes or {}).get(name, ("", "")) for name in self.inputs + self.outputs}
        self.indices = tuple(name for name, role in CATALOG[operation][0] if role == "index")
        like = MEMORY_ORDER.get(operation, {})
        self.plan = _native.Plan(
            operation,
            tuple((name, *self.axes[name]) for name in self.inputs),
            tuple((name, *self.axes[name], like.get(name, "")) for name in self.outputs),
            self.options,
        )

    @classmethod
    def complete(cls, operation: str) -> "Form":
        """Every argument, in the catalog's order."""
        tensors, options = CATALOG[operation]
        return cls(
            operation,
            " ".join(name for name, role in tensors if role != "output"),
            " ".join(name for name, role in tensors if role == "output"),
            " ".join(name for name, _ in options),
        )

    def run(
        self, inputs: tuple[Any, ...], outputs: tuple[Any, ...], options: tuple[Any, ...] = ()
    ) -> Any:
        """Returns a tuple of the outputs. Each is an array, True or None (new), or False (none)."""
        compiler = sys.modules.get("torch.compiler")
        if compiler is None or not compiler.is_dynamo_compiling():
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
