"""The C++ table of the self-test."""

import json
from typing import Any

from .description import Operation, Tensor
from .knowledge import axes_of, evaluate


class _Code(str):
    """C++ that `_initialiser` leaves as it is."""


def _initialiser(value: Any) -> str:
    if isinstance(value, list):
        return "{" + ", ".join(map(_initialiser, value)) + "}"
    return value if isinstance(value, _Code) else json.dumps(value)


def _input(tensor: Tensor, sizes: dict[str, Any]) -> list[Any]:
    axes = axes_of(tensor, ["R"])
    if tensor.values == "blocks":
        return [tensor.name, [evaluate(axis, sizes) for axis in [*axes[:-1], "K"]], 0, True]
    shape = [evaluate(axis, sizes) for axis in axes]
    return [tensor.name, shape, *([evaluate(tensor.most, sizes)] if tensor.most else [])]


def files(operations: list[Operation]) -> dict[str, str]:
    text = '#pragma once\n\n#include "self_test/trial.hpp"\n\nnamespace lastbit::detail {\n\n'
    rows = ""
    for number, (op, trial) in enumerate((x, trial) for x in operations for trial in x.trials):
        options, name = trial.get("options", {}), f"kTrial{number}"
        inputs = [
            _input(x, trial["sizes"] | options)
            for x in op.inputs
            if not x.optional or x.name in trial.get("with", ())
        ]
        text += f"inline constexpr TrialInput {name}Inputs[] = {_initialiser(inputs)};\n"
        null = _Code("nullptr")
        if listed := [[n, v] if isinstance(v, str) else [n, null, v] for n, v in options.items()]:
            text += f"inline constexpr TrialOption {name}Options[] = {_initialiser(listed)};\n"
        tables = [_Code(f"{name}Inputs"), _Code(f"{name}Options" if options else "{}")]
        digests = [_Code(f"0x{digest:08X}") for digest in trial["digests"]]
        row = [op.name, *tables, trial.get("swept", null), trial.get("special", False), digests]
        rows += f"    {_initialiser(row)},\n"
    text += f"\ninline constexpr Trial kTrials[] = {{\n{rows}  }};\n"
    return {"core/src/generated/trials.hpp": f"{text}\n}}  // namespace lastbit::detail\n"}
