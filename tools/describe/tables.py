"""The C++ tables of the self-test, the case generator and the benchmark."""

import json
import re
from typing import Any

from .description import DTYPES, ROOT, Operation, Tensor, names_in, read_toml

Keys = dict[str, Any]
_KEYS = """generate sizes options spelled when suite awkward bench inputs outputs states transposed
side_by_side verified lane_operations multiplying_share scratch_grows rows"""


class Code(str):
    """C++ that `cpp` leaves as it is."""


def cpp(value: Any) -> str:
    """An initialiser. A dict gives designated members, which the compiler checks by name."""
    if isinstance(value, dict):
        return "{" + ", ".join(f".{key} = {cpp(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "{" + ", ".join(map(cpp, value)) + "}"
    return value if isinstance(value, Code) else json.dumps(value)


def _rows(values: list[Any]) -> Code:
    return Code("{\n" + "".join(f"    {cpp(value)},\n" for value in values) + "  }")


def _evaluate(expression: str, sizes: dict[str, Any]) -> int:
    if expression in sizes:
        return int(sizes[expression])
    arithmetic = expression.removesuffix(" or 1").replace("/", "//")
    return int(eval(arithmetic, {"__builtins__": {}}, sizes))


def option_rows(options: Keys) -> list[Any]:
    return [[n, v] if isinstance(v, str) else [n, Code("nullptr"), v] for n, v in options.items()]


def _trials(operations: list[Operation]) -> str:
    text = ""
    rows: list[Any] = []
    for op in operations:
        for trial in op.trials:
            options, name = trial.get("options", {}), f"Trial{len(rows)}"
            inputs = [
                [x.name, [_evaluate(a, trial["sizes"] | options) for a in _axes(x, ["R"])]]
                for x in op.inputs
                if not x.optional or x.name in trial.get("with", ())
            ]
            text += f"inline constexpr TrialInput k{name}Inputs[] = {cpp(inputs)};\n"
            if options:
                listed = cpp(option_rows(options))
                text += f"inline constexpr TrialOption k{name}Options[] = {listed};\n"
            rows.append([
                op.name,
                Code(f"k{name}Inputs"),
                Code(f"k{name}Options" if options else "{}"),
                trial.get("swept", Code("nullptr")),
                trial.get("special", False),
                [Code(f"0x{digest:08X}") for digest in trial["digests"]],
            ])  # fmt: skip
    text += f"\ninline constexpr Trial kTrials[] = {_rows(rows)};\n"
    return (
        f'#pragma once\n\n#include "self_test/trial.hpp"\n\n{in_namespace("lastbit::detail", text)}'
    )


def in_namespace(namespace: str, body: str) -> str:
    return f"namespace {namespace} {{\n\n{body}\n}}  // namespace {namespace}\n"


def _axes(tensor: Tensor, lone: list[str]) -> list[str]:
    """With `...` as R, or as `lone` if it is the whole shape."""
    return (["R"] if tensor.axes else lone) * tensor.has_any_rank + tensor.axes


def knowledge(op: Operation) -> Keys:
    """tools/ops/FAMILY/NAME.toml, over what it borrows."""
    own = read_toml(ROOT / f"tools/ops/{op.family}/{op.name}.toml")
    lender = own.pop("borrows", None)
    if unknown := {*own, *own.get("generate", ()), *own.get("bench", ())} - {*_KEYS.split()}:
        raise ValueError(f"{op.name}: expected keys among {_KEYS}, got {sorted(unknown)}")
    lent = read_toml(next(ROOT.glob(f"tools/ops/*/{lender}.toml"))) if lender else {}
    return {table: lent.get(table, {}) | own.get(table, {}) for table in lent | own}


def spelling(op: Operation, generate: Keys) -> dict[str, str]:
    """The generator's names for what shapes call otherwise."""
    spelled = {}
    if offsets := op.indices("offsets"):
        spelled[names_in(offsets.shape)[0]] = "sequences"
    if slots := op.indices("slots"):
        spelled[op.input(slots.pool).axes[0]] = "slots"
    return spelled | generate.get("spelled", {})


def generated_axes(op: Operation, tensor: Tensor, spelled: dict[str, str]) -> list[str]:
    def renamed(axis: str) -> str:
        return re.sub(r"\w+", lambda name: spelled.get(name[0], name[0]), axis).replace(" ", "")

    lone = ["R"] if op.inputs[0].axes else ["R", "D"]
    return [spelled.get(axis) or renamed(axis) for axis in _axes(tensor, lone)]


def size_options(op: Operation, spelled: dict[str, str]) -> dict[str, str]:
    """The options that repeat a size."""
    repeated = {axis.option: name for name, axis in op.axes.items() if axis.option} | spelled
    return {x.name: repeated[x.name] for x in op.options if x.name in repeated}


def _nouns(op: Operation, tensor: Tensor) -> list[str]:
    if tensor.has_any_rank and len(tensor.axes) < 2:
        return ["row"] if op.inputs[0].axes and not tensor.axes else ["row", "channel"]
    named = ([op.axes[n].noun for n in names_in(axis) if n in op.axes] for axis in tensor.axes)
    return ["batch"] * tensor.has_any_rank + [(nouns or ["unit"])[0] for nouns in named]


def _output_nouns(op: Operation, tensor: Tensor) -> str:
    """A lone kind of channel is just a channel."""
    nouns = _nouns(op, tensor)
    channels = [noun for noun in nouns if noun.endswith("channel")]
    return ",".join("channel" if [noun] == channels else noun for noun in nouns)


def _suite(op: Operation, rows: Keys) -> list[list[str]]:
    """`typical` in each kind of values and each flavour, then the operation's own rows."""
    rows = dict(rows)
    typical, each = rows.pop("typical"), rows.pop("each", {})
    cases = {kind: f"{typical} {kind}" for kind in ("normal", "special", "subnormal", "ties")}
    for option in op.options:
        values = [*option.choice.values] if option.choice else []
        if option.automatic:
            cases |= {value: f"{typical} special math={value}" for value in values[1:]}
        if option.name in each:
            rows |= {value: f"{each[option.name]} {option.name}={value}" for value in values}
    return [[label, words] for label, words in (cases | rows).items() if words]


def _brought(op: Operation, tensor: Tensor) -> set[str]:
    """An input, what it needs, what those need, and so on."""
    names = {tensor.name}
    while more := {need for name in names for need in op.input(name).needs} - names:
        names |= more
    return names


def _blueprint(op: Operation) -> Keys:
    keys = knowledge(op)
    generate, spelled = keys["generate"], spelling(op, keys["generate"])
    words = {x.name: generate.get("when", {}).get(x.name, x.name) for x in op.inputs if x.optional}
    sizes = [size.partition("=")[0] for size in generate["sizes"].split(",")]
    inputs = []
    for x in (x for x in op.inputs if not x.indices):
        wanted_by = [words[y.name] for y in op.inputs if y.optional and x.name in _brought(op, y)]
        shape, condition = (
            ",".join(generated_axes(op, x, spelled)),
            ",".join(dict.fromkeys(wanted_by)),
        )
        kinds = Code(f"Fill::{x.values}"), Code(f"Storage::{x.storage}")
        inputs.append([x.name, shape, ",".join(_nouns(op, x)), *kinds, condition])
    extras = [words[x.name] for x in sorted(op.inputs, key=lambda x: bool(x.indices)) if x.optional]
    extras += ["f32_stream" for x in op.inputs if x.storage == "stream"]
    accepted = op.indices("accepted")
    written = [x for x in op.tensors if x.is_output or x.changed]
    return {
        "sizes": generate["sizes"],
        "extras": ",".join(dict.fromkeys(x for x in extras if x.isidentifier() and x not in sizes)),
        "options": generate.get("options", ""),
        "size_options": [*size_options(op, spelled).items()],
        "rounds_to_bf16": written[0].dtype == "bf16",
        "has_draft_slots": accepted is not None and not accepted.most,
        "inputs": _rows(inputs),
        "outputs": _rows([[x.name, _output_nouns(op, x), x.in_front_of] for x in written]),
        "suite": _rows(_suite(op, keys["suite"])),
    }


def size_expressions(defaults: str, given: str) -> dict[str, str]:
    """As `lastbit gen --shape` reads them."""
    expressions = dict(size.split("=") for size in defaults.split(","))
    for name, size in zip([*expressions], given.split(","), strict=False):
        expressions[size.partition("=")[0] if "=" in size else name] = size.rpartition("=")[2]
    return expressions


def _sizes(defaults: str, given: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for name, expression in size_expressions(defaults, given).items():
        sizes[name] = _evaluate(expression, sizes)
    return sizes | dict.fromkeys(("sequences", "slots"), [*sizes.values()][0])


def _layout(rank: int, words: list[str], name: str, fused: list[str]) -> Keys:
    layout: Keys = {}
    axes = "".join(map(str, range(rank)))
    for word in words:
        order = axes[:-2] + axes[:-3:-1] if word == "transposed" else word.removeprefix("order=")
        if sorted(order) != [*axes]:
            raise ValueError(f"{name}: expected an order of the axes {axes}, got {order}")
        layout["order"] = order
    return layout | ({"part": fused.index(name), "parts": len(fused)} if name in fused else {})


def workload_tensor(
    op: Operation, x: Tensor, axes: str, words: list[str], fused: list[str]
) -> Keys:
    """All but its shape. Of two layouts or dtypes among `words`, the later counts."""
    spec: Keys = {"name": x.name, "axes": axes, "is_output": x.is_output}
    orders = [word for word in words if word == "transposed" or word.startswith("order=")]
    if layout := _layout(len(axes), orders, x.name, fused):
        spec["layout"] = layout
    if x.is_output:
        return spec
    dtypes = [word for word in words if word in (*DTYPES, "i32")]
    kind, *numbers = [w for w in words if w not in (*orders, *dtypes, "spiked")] or ["normal"]
    values = f"{kind}({', '.join(f'{float(n)}F' for n in numbers)})"
    spec["values"] = Code(f"spiked({values})" if "spiked" in words else values)
    if dtypes:
        spec["dtype"] = Code(f"DType::{dtypes[-1]}")
    if x.name in op.states:
        spec |= {"restored": True, "successor": op.states[x.name] or ""}
    return spec


def default_math(op: Operation) -> list[Code]:
    """For each float dtype."""
    math = next((option for option in op.options if option.automatic), None)
    names = (
        [math.automatic, math.automatic_in_f16 or math.automatic, math.automatic] if math else []
    )
    return [Code(f"Math::{name}") for name in names]


def _workload(op: Operation, keys: Keys, row: Keys, given_sizes: str) -> Keys:
    bench = keys["bench"] | row
    spelled = spelling(op, keys["generate"])
    sizes, variant = _sizes(keys["generate"]["sizes"], given_sizes), row.get("variant", "")
    is_step = row["size"] == "decode"  # One token advances its states; more start from nothing.
    given = bench.get("inputs", {}) | (bench.get("states", {}) if is_step else {})
    cuts = dict(zip("abc", bench.get("verified", {}).items(), strict=False))
    letters = {name: letter for letter, (names, _) in cuts.items() for name in names.split()}
    letters |= {name: letters.get(name, "T") for name, x in op.axes.items() if x.noun == "token"}
    transposed = bench.get("transposed", {}).get(variant.partition(" ")[0], ())
    fused = bench.get("side_by_side", [])
    tensors = []
    for x in op.tensors:
        wanted = x.name in bench.get("outputs", ()) if x.is_output else x.name in given
        if (x.optional and not wanted) or x.succeeds in given:
            continue
        axes = generated_axes(op, x, spelled)
        words = ([] if x.is_output else given.get(x.name, "normal").split()) + ["transposed"] * (
            x.name in transposed
        )
        # A length such as `P or 1` is cut with its axis, unless it is 1.
        whole = {short: long.removesuffix(" or 1") for long, short in spelled.items()}
        named = [whole[a] if a in whole and _evaluate(a, sizes) > 1 else a for a in axes]
        cut = (letters.get(a, letters.get(name, "_")) for a, name in zip(axes, named, strict=True))
        spec = workload_tensor(op, x, "".join(cut), words, fused)
        if "restored" in spec:
            spec["restored"] = row.get("restored", True)
        if not x.is_output:
            spec["shape"] = [_evaluate(axis, sizes) for axis in axes]
        tensors.append(spec)
    repeated = {n: sizes[size] for n, size in size_options(op, spelled).items() if n in spelled}
    return {
        "op": op.name,
        "variant": variant,
        "size": Code(f"Size::{row['size']}"),
        "tensors": _rows(tensors),
        "options": option_rows(repeated | bench.get("options", {})),
        "default_math": default_math(op),
        "cuts": [[Code(f"'{n}'"), _evaluate(str(parts), sizes)] for n, (_, parts) in cuts.items()],
        "lane_operations": float(_evaluate(bench.get("lane_operations", "0"), sizes)),
        "multiplying_share": bench.get("multiplying_share", 0),
        "scratch_grows": bench.get("scratch_grows", False),
        "quick": row.get("quick", False),
    }


def _workloads(operations: list[Operation]) -> str:
    on_cpu, on_gpu = [], []
    for op in operations:
        keys = knowledge(op)
        for row in keys.get("bench", {}).get("rows", ()):
            in_f32, in_16_bits = row.get("targets", (0, 0))
            targets = {"targets": [in_f32, *[in_16_bits] * (len(DTYPES) - 1)]}
            on_cpu.append(_workload(op, keys, row, row["sizes"]) | targets)
            if gpu := row.get("gpu"):
                targets = {"targets": [gpu["target"]] * 2 + [gpu.get("bf16_target", gpu["target"])]}
                targets["precise_target"] = gpu.get("precise_target", 0)
                on_gpu.append(_workload(op, keys, row, gpu.get("sizes", row["sizes"])) | targets)
            elif row["size"] == "decode" and row.get("variant") != "fixed cost":
                on_gpu.append(on_cpu[-1])
    text = (
        table_function("Workload", "cpu_workloads", on_cpu)
        + "\n"
        + table_function("Workload", "gpu_workloads", on_gpu)
    )
    return f'#include "bench/workloads.hpp"\n\n{in_namespace("lastbit::bench", text)}'


def table_function(element: str, function: str, rows: list[Keys]) -> str:
    listed = "".join(f"  {cpp(row)},\n" for row in rows)
    table = f"  static const std::vector<{element}> kRows = {{\n{listed}  }};\n  return kRows;"
    return f"const std::vector<{element}>& {function}() {{\n{table}\n}}\n"


def files(operations: list[Operation]) -> dict[str, str]:
    blueprints = table_function("Blueprint", "blueprints", [_blueprint(op) for op in operations])
    return {
        "core/src/generated/trials.hpp": _trials(operations),
        "tools/generated/blueprints.cpp": '#include "cases/blueprint.hpp"\n\n'
        + in_namespace("lastbit::cases", blueprints),
        "tools/generated/workloads.cpp": _workloads(operations),
    }
