"""The benchmark's kinds of awkward calls, from the tables `awkward` in tools/ops."""

import re
from typing import Any

from . import tables
from .description import Operation, Tensor, names_in
from .tables import Code, Keys

_SHARED_KEYS = {"friendly", "step", "work", "inputs", "outputs", "options"}
_TABLE_KEYS = _SHARED_KEYS | {"row", "kinds"}
_KIND_KEYS = _SHARED_KEYS | {"decode", "sizes", "tensors", "side_by_side"}
_UNBOUNDED_VALUES = ("data", "gate", "logit", "gate_and_value", "factor", "key")
_SHORTEST_ROW, _LONGEST_SHORT_ROW = 16, 100
_MARGINS = "1..64"


def _require_among(what: str, given: Any, known: Any) -> None:
    if unknown := {*given} - {*known}:
        raise ValueError(f"expected {what} among {sorted(known)}, got {sorted(unknown)}")


def _expression(text: str, sizes: list[str]) -> str:
    text = text.replace(" ", "")
    if not re.fullmatch(r"\w+([+*/]\w+)*", text):
        raise ValueError(f"expected a sum of products and quotients, got {text!r}")
    _require_among("sizes", names_in(text), sizes)
    return text


def _size_rows(sizes: dict[str, str]) -> list[Any]:
    def choice(text: str, earlier: list[str]) -> list[Any]:
        bounds, _, step = text.partition(" by ")
        ends = [_expression(end, earlier) for end in bounds.split("..", 1)]
        return [*ends, int(step)] if step else [*ends]

    return [
        [name, [choice(text, [*sizes][:place]) for text in choices.split("|")]]
        for place, (name, choices) in enumerate(sizes.items())
    ]


def _lengths(op: Operation, tensor: Tensor, generate: Keys) -> list[str]:
    batch = generate["sizes"].partition("=")[0]
    axes = tables.generated_axes(op, tensor, tables.spelling(op, generate))
    return [batch if axis in ("sequences", "slots") else axis for axis in axes]


def _is_given(tensor: Tensor, inputs: Keys, outputs: list[str]) -> bool:
    wanted = tensor.name in (outputs if tensor.is_output else inputs)
    return (wanted or not tensor.optional) and tensor.succeeds not in inputs


def _tensor(op: Operation, x: Tensor, words: list[str], lengths: list[str], fused: Any) -> Keys:
    marks = {word for word in words if word in ("scaled", "sliced")}
    rest = [word for word in words if word not in marks]
    spec = tables.workload_tensor(op, x, "_" * len(lengths), rest, fused)
    sketch: Keys = {"tensor": spec} | ({} if x.is_output else {"lengths": lengths})
    return sketch | dict.fromkeys(sorted(marks), True)


def _sketch(op: Operation, generate: Keys, call: Keys, sizes: Keys, changes: Keys) -> Keys:
    inputs = call.get("inputs", {}) | (call.get("states", {}) if call.get("decode") else {})
    inputs = dict.fromkeys(changes, "") | inputs
    inputs = {name: words for name, words in inputs.items() if changes.get(name) != "absent"}
    tensors = []
    for x in (x for x in op.tensors if _is_given(x, inputs, call.get("outputs", []))):
        words = f"{'' if x.is_output else inputs.get(x.name, '')} {changes.get(x.name, '')}".split()
        lengths = _lengths(op, x, generate)
        if not x.is_output:
            lengths = [_expression(length, [*sizes]) for length in lengths]
        tensors.append(_tensor(op, x, words, lengths, call.get("side_by_side", [])))
    return {"sizes": _size_rows(sizes), "tensors": tensors}


def _fitted(sizes: dict[str, str]) -> str:
    for name, size in sizes.items():
        if ".." in size:
            return name
    raise ValueError("friendly: expected a size with a range, got none")


def _general_kinds(op: Operation, generate: Keys, table: Keys) -> Keys:
    """They change the activations: the tensors that grow with the fitted size."""
    sizes = tables.size_expressions(generate["sizes"], table["friendly"])
    activations = [
        x
        for x in op.tensors
        if _is_given(x, table.get("inputs", {}), table.get("outputs", []))
        and x.values not in ("cosine", "sine")
        and len(lengths := _lengths(op, x, generate)) > 1
        and _fitted(sizes) in names_in(",".join(lengths))
    ]
    inputs = [x.name for x in activations if not x.is_output]
    scaled = {x.name: "scaled" for x in activations if x.values in _UNBOUNDED_VALUES}
    rows = {name: int(sizes[name]) for name in table["row"].split()}
    with_rows = [
        x.name
        for x in activations
        if not x.is_output and rows.keys() & names_in(_lengths(op, x, generate)[-1])
    ]
    short = (f"{x}={_SHORTEST_ROW}..{min(_LONGEST_SHORT_ROW, n - 1)}" for x, n in rows.items())
    odd = (f"{x}={max(_SHORTEST_ROW, n // 2) | 1}..{n} by 2" for x, n in rows.items())
    kinds: Keys = {
        "short rows": {"sizes": ",".join(short)},
        "odd rows": {"sizes": ",".join(odd)},
        "sliced rows": {"tensors": dict.fromkeys(with_rows, "sliced")},
        "transposed inputs": {"tensors": dict.fromkeys(inputs, "transposed")},
        "all transposed": {"tensors": {x.name: "transposed" for x in activations}},
        "zeros": {"sizes": "times=0", "tensors": scaled},
        "large values": {"sizes": "times=30..300", "tensors": scaled},
    }
    if len(inputs) == len(activations):
        del kinds["all transposed"]
    return kinds


def _note(kind: Keys) -> str:
    changed: dict[str, list[str]] = {}
    for name, words in kind.get("tensors", {}).items():
        changed.setdefault(words, []).append(name)
    if "side_by_side" in kind:
        changed["side by side"] = kind["side_by_side"]
    return "; ".join(f"{', '.join(names)} {words}" for words, names in changed.items())


def _kind(op: Operation, generate: Keys, table: Keys, name: str, kind: Keys) -> Keys:
    _require_among("keys", kind, _KIND_KEYS)
    changes, decodes = kind.get("tensors", {}), kind.get("decode", False)
    _require_among("tensors", changes, {x.name for x in op.tensors})
    call = table | kind
    friendly_call = table | {key: kind[key] for key in kind if key != "side_by_side"}
    friendly = tables.size_expressions(generate["sizes"], call["step" if decodes else "friendly"])
    words = " ".join(changes.values()).split()
    sizes = friendly | ({"margin": _MARGINS} if "sliced" in words else {})
    sizes |= dict(size.split("=") for size in kind.get("sizes", "").split(",") if size)
    added = [size for size, word in (("times", "scaled"), ("margin", "sliced")) if word in words]
    _require_among("sizes", sizes, [*friendly, *added])
    _require_among("sizes", added, sizes)
    return {
        "common": {
            "op": op.name,
            "variant": name,
            "size": Code("Size::decode" if decodes else "Size::cache"),
            "options": tables.option_rows(call.get("options", {})),
            "default_math": tables.default_math(op),
        },
        "note": _note(kind),
        "work": _expression(call["work"], [*friendly]),
        "fitted": "" if decodes else _fitted(friendly),
        "size_options": [*tables.size_options(op, tables.spelling(op, generate)).items()],
        "friendly": _sketch(op, generate, friendly_call, friendly, {}),
        "awkward": _sketch(op, generate, call, sizes, changes),
    }


def _kinds(op: Operation) -> list[Keys]:
    keys = tables.knowledge(op)
    try:
        own, generate = keys["awkward"], keys["generate"]
        _require_among("keys", own, _TABLE_KEYS)
        table = keys.get("bench", {}) | own
        kinds = _general_kinds(op, generate, table) | own.get("kinds", {})
        return [_kind(op, generate, table, name, kind) for name, kind in kinds.items()]
    except KeyError as error:
        raise ValueError(f"{op.name}: awkward: expected the key {error}, got none") from error
    except ValueError as error:
        raise ValueError(f"{op.name}: awkward: {error}") from error


def files(operations: list[Operation]) -> dict[str, str]:
    kinds = [kind for op in operations for kind in _kinds(op)]
    # Most tensors recur in many kinds, so each is written, and compiled, once.
    names: dict[str, Code] = {}
    for sketch in (kind[call] for kind in kinds for call in ("friendly", "awkward")):
        sketch["tensors"] = [
            names.setdefault(tables.cpp(tensor), Code(f"kTensor{len(names)}"))
            for tensor in sketch["tensors"]
        ]
    text = "".join(f"const SketchTensor {name}{tensor};\n" for tensor, name in names.items())
    text += "\n" + tables.table_function("AwkwardKind", "awkward_kinds", kinds)
    source = f'#include "bench/awkward.hpp"\n\n{tables.in_namespace("lastbit::bench", text)}'
    return {"tools/generated/awkward.cpp": source}
