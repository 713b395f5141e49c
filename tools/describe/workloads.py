"""The benchmark's workloads, from the tables `bench` in tools/ops: `bench::Workload`."""

import itertools

from .description import DTYPE_TABLE, DTYPES, Operation, Tensor
from .knowledge import (
    Keys,
    as_json,
    evaluate,
    generated_axes,
    knowledge,
    size_expressions,
    size_options,
    spelling,
)

_MARKS = ("spiked", "scaled", "sliced")
_COPIED_KEYS = ("multiplying_share", "scratch_grows", "quick", "in_f32_only", "in_16_bits_only")


def _tensor(op: Operation, x: Tensor, words: list[str], fused: list[str]) -> Keys:
    """Of two layouts or dtypes among `words`, the later counts."""
    spec: Keys = {"name": x.name} | ({"is_output": True} if x.is_output else {})
    axes = "".join(map(str, range(len(generated_axes(op, x)))))
    values = []
    for word in words:
        if word == "transposed" or word.startswith("order="):
            order = (
                axes[:-2] + axes[:-3:-1] if word == "transposed" else word.removeprefix("order=")
            )
            if sorted(order) != [*axes]:
                raise ValueError(f"{x.name}: expected an order of the axes {axes}, got {order}")
            spec["order"] = order
        elif word in _MARKS:
            spec[word] = True
        elif word in DTYPE_TABLE.rows:
            spec["dtype"] = word
        else:
            values.append(word)
    if values:
        spec |= {"values": values[0], "numbers": [*map(float, values[1:])]}
    if x.name in fused:
        spec |= {"part": fused.index(x.name), "parts": len(fused)}
    if not x.is_output and op.states.get(x.name):
        spec["successor"] = op.states[x.name]
    return spec


def is_given(tensor: Tensor, inputs: Keys, outputs: list[str]) -> bool:
    wanted = tensor.name in (outputs if tensor.is_output else inputs)
    return (wanted or not tensor.optional) and tensor.succeeds not in inputs


def workload(op: Operation, call: Keys, sizes: dict[str, str], changes: Keys) -> Keys:
    """`call` has the keys of a row, and `changes` adds words to those of its tensors."""
    # One token advances its states; more start from nothing.
    states = call.get("states", {}) if call["size"] == "decode" else {}
    inputs = dict.fromkeys(changes, "") | call.get("inputs", {}) | states
    inputs = {name: words for name, words in inputs.items() if changes.get(name) != "absent"}
    tensors = []
    for x in (x for x in op.tensors if is_given(x, inputs, call.get("outputs", []))):
        words = f"{'' if x.is_output else inputs.get(x.name, '')} {changes.get(x.name, '')}"
        tensors.append(_tensor(op, x, words.split(), call.get("side_by_side", [])))
        if not x.is_output and x.name in op.states and call.get("restored", True):
            tensors[-1]["restored"] = True
    math = next((option for option in op.options if option.automatic), None)
    flavours = dict.fromkeys(DTYPES, math.automatic) if math else {}
    return {
        "op": op.name,
        "variant": call.get("variant", ""),
        "size": call["size"],
        "sizes": [*sizes.items()],
        "tensors": tensors,
        "options": {name: str(value).lower() for name, value in call.get("options", {}).items()},
        "default_math": flavours
        | ({"f16": math.automatic_in_f16} if math and math.automatic_in_f16 else {}),
    }


def _row(op: Operation, row: Keys, given_sizes: str, targets: dict[str, float]) -> Keys:
    bench = knowledge(op)["bench"]
    call = bench | bench.get("variants", {}).get(row.get("variant"), {}) | row
    sizes: dict[str, int] = {}
    for name, expression in size_expressions(op, given_sizes).items():
        sizes[name] = evaluate(expression, sizes)
    spelled = spelling(op)
    cuts = []
    for names, parts in call.get("verified", {}).items():
        # A length such as `P or 1` is cut with its axis, unless it is 1.
        shared = (spelled.get(f"{name} or 1", name) for name in names.split())
        axes = sorted({*names.split(), *(name for name in shared if sizes[name] > 1)})
        cuts.append({"axes": axes, "parts": evaluate(str(parts), sizes)})
    transposed = call.get("transposed", {}).get(call.get("variant", "").partition(" ")[0], ())
    repeated = {name: sizes[size] for name, size in size_options(op).items() if name in spelled}
    call["options"] = repeated | call.get("options", {})
    texts = {name: str(size) for name, size in sizes.items()}
    return (
        workload(op, call, texts, dict.fromkeys(transposed, "transposed"))
        | {key: call[key] for key in _COPIED_KEYS if key in call}
        | {
            "cuts": cuts,
            "token_axes": [name for name, axis in op.axes.items() if axis.noun == "token"],
            "lane_operations": evaluate(call.get("lane_operations", "0"), sizes),
            "targets": targets,
        }
    )


def _rows(op: Operation) -> list[Keys]:
    """A row with `each` stands for one with each combination of those options' values."""
    rows = []
    for row in knowledge(op).get("bench", {}).get("rows", ()):
        each = row.get("each", {})
        for values in itertools.product(*each.values()):
            variant = " ".join([*values, row.get("variant", "")]).strip()
            options = row.get("options", {}) | dict(zip(each, values, strict=True))
            rows.append(row | {"variant": variant, "options": options} if each else row)
    return rows


def files(operations: list[Operation]) -> dict[str, str]:
    on_cpu, on_gpu = [], []
    for op in operations:
        for row in _rows(op):
            in_f32, in_16_bits = row.get("targets", (0, 0))
            targets = dict.fromkeys(DTYPES, in_16_bits) | {"f32": in_f32}
            on_cpu.append(_row(op, row, row["sizes"], targets))
            if gpu := row.get("gpu"):
                targets = dict.fromkeys(DTYPES, gpu["target"])
                targets["bf16"] = gpu.get("bf16_target", gpu["target"])
                precise = {"precise_target": gpu.get("precise_target", 0)}
                on_gpu.append(_row(op, row, gpu.get("sizes", row["sizes"]), targets) | precise)
            elif row["size"] == "decode" and row.get("variant") != "fixed cost":
                on_gpu.append(on_cpu[-1])
    return {"tools/bench/workloads.jsonc": as_json(cpu=on_cpu, gpu=on_gpu)}
