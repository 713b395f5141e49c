"""The public C++ and C headers, and Python's table of dtypes."""

import re
import textwrap
from itertools import groupby

from . import prose
from .description import DTYPE_TABLE, NUMBERS, Choice, Operation, Option, Tensor

INCLUDE = "core/include/lastbit"


def _comment(text: str, indent: str = "") -> str:
    lead = f"{indent}/// "
    return textwrap.fill(text, 100, initial_indent=lead, subsequent_indent=lead) + "\n" * bool(text)


def _namespace(includes: list[str], body: str) -> str:
    lines = "".join(f"#include {name}\n" for name in includes)
    return f"#pragma once\n\n{lines}\nnamespace lastbit {{\n\n{body}\n}}  // namespace lastbit\n"


def c_group(op: Operation) -> str:
    return "lb" + re.sub(r"[A-Z]", lambda letter: "_" + letter[0].lower(), op.group["type"])


def _cpp_option(option: Option) -> str:
    if option.choice:
        return f"{option.choice.type} {option.name} = {option.choice.type}::{option.default}"
    initialiser = "{}" if option.default is None else f" = {str(option.default).lower()}"
    return f"{NUMBERS[option.type][0]} {option.name}{initialiser}"


def _cpp_operation(op: Operation) -> str:
    text = ""
    if op.group:
        text += f"{_comment(op.group['note'])}struct {op.group['type']} {{\n"
        for part in (x for x in op.outputs if "." in x.member):
            text += _comment(f"[{part.shape}], on output {prose.dtype_of(part)}.", "  ")
            text += f"  Tensor {part.member.partition('.')[2]}{{}};\n"
        text += "};\n\n"
    text += f"{_comment(' '.join([op.summary, *prose.axis_rules(op)]))}struct {op.args} {{\n"
    for name, x in op.members.items():
        if isinstance(x, Option):
            text += f"{_comment(prose.option_notes(op, x), '  ')}  {_cpp_option(x)};\n"
        elif x.member != name:
            text += f"  {op.group['type']} {name}{{}};\n"
        else:
            about = f"[{x.shape}], {prose.dtype_of(x)}. {prose.tensor_notes(op, x)}"
            text += f"{_comment('Output: ' * x.is_output + about, '  ')}  Tensor {name}{{}};\n"
    return f"{text}}};\nLASTBIT_DECLARE_OPERATION({op.name}, {op.args});\n"


def option_types(choices: list[Choice]) -> dict[str, Choice | None]:
    """The values of lastbit::OptionType. Those of the numbers were released after five choices."""
    named = [(choice.name, choice) for choice in choices]
    return dict(named[:5]) | dict.fromkeys(NUMBERS) | dict(named[5:])


def _cpp_choices(choices: list[Choice]) -> str:
    text = ""
    for choice in choices:
        text += f"{_comment(choice.note)}enum class {choice.type} : uint8_t {{\n"
        text += "".join(f"  {v},{f'  // {n}' * bool(n)}\n" for v, n in choice.values.items())
        text += f"}};\nLASTBIT_API std::span<const char* const> names({choice.type});\n\n"
    listed = "".join(
        f"  {k},{f'  // {NUMBERS[k][0]}' if k in NUMBERS else ''}\n" for k in option_types(choices)
    )
    return f"{text}enum class OptionType : uint8_t {{\n{listed}}};\n"


def _cpp_list(operations: list[Operation]) -> str:
    rows = "".join(f" \\\n  X({op.name}, {op.args})" for op in operations)
    sizes = "".join(f"    sizeof({op.args}),\n" for op in operations)
    return (
        "/// Declares every backend's kernels and fills the catalog.\n"
        f"#define LASTBIT_FOR_EACH_OPERATION(X){rows}\n\n"
        f"inline constexpr size_t kMaxTensors = {max(len(op.tensors) for op in operations)};\n"
        f"inline constexpr size_t kLargestArgsBytes = std::max({{\n{sizes}}});\n"
    )


def _c_type(op: Operation, member: Tensor | Option) -> str:
    if isinstance(member, Tensor):
        return c_group(op) if "." in member.member else "lb_tensor"
    return f"lb_{member.type}" if member.choice else NUMBERS[member.type][1]


def _c_header(operations: list[Operation], choices: list[Choice]) -> str:
    text = "/* A part of lastbit.h: include that. */\n\n" + DTYPE_TABLE.c()
    for choice in choices:
        values = ",\n".join(f"  LB_{choice.name}_{value}".upper() for value in choice.values)
        text += f"typedef uint8_t lb_{choice.name};\nenum {{\n{values}\n}};\n\n"
    for op in operations:
        if op.group:
            parts = ", ".join(op.group["parts"])
            text += f"typedef struct {c_group(op)} {{\n  lb_tensor {parts};\n}} {c_group(op)};\n\n"
        rows = [f"{_c_type(op, x)} {name}" for name, x in op.members.items()]
        body = "".join(f"  {row};\n" for row in ["uint64_t struct_size", *rows])
        text += f"typedef struct lb_{op.name}_args {{\n{body}}} lb_{op.name}_args;\n"
        text += f"LB_DECLARE_OPERATION({op.name});\n\n"
    checks = "(modernize-*, readability-identifier-naming)"
    return f"/* NOLINTBEGIN{checks} */\n{text}/* NOLINTEND{checks} */\n"


def files(operations: list[Operation], choices: list[Choice]) -> dict[str, str]:
    written = {}
    for family, group in groupby(
        sorted(operations, key=lambda op: op.family), lambda op: op.family
    ):
        includes = ["<cstdint>", "<optional>", '"lastbit/operation.hpp"']
        written[family] = _namespace(includes, "\n".join(map(_cpp_operation, group)))
    includes = ["<algorithm>", *(f'"lastbit/{family}.hpp"' for family in written)]
    written["operations"] = _namespace(includes, _cpp_list(operations))
    includes = ["<cstdint>", "<span>", '"lastbit/export.h"']
    written["choices"] = _namespace(includes, _cpp_choices(choices))
    written["dtypes"] = _namespace(['"lastbit/dtype_info.hpp"'], DTYPE_TABLE.cpp())
    named = {f"{INCLUDE}/{name}.hpp": text for name, text in written.items()}
    return named | {
        f"{INCLUDE}/operations.h": _c_header(operations, choices),
        "python/lastbit/_dtypes.py": DTYPE_TABLE.python(),
    }
