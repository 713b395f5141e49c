"""The benchmark's kinds of awkward calls, from the tables `awkward` in tools/ops."""

import re
from typing import Any

from .description import Operation, names_in
from .knowledge import (
    Keys,
    as_json,
    assignments,
    generated_axes,
    knowledge,
    size_expressions,
    size_options,
)
from .workloads import is_given, workload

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


def _sketch(op: Operation, call: Keys, sizes: dict[str, str], changes: Keys) -> Keys:
    """A workload whose sizes are yet to be drawn."""
    for place, choices in enumerate(sizes.values()):
        for bound in re.split(r"\||\.\.| by ", choices):
            _expression(bound, [*sizes][:place])
    sketch = workload(op, call, sizes, changes)
    return sketch | {"options": sketch["options"] | size_options(op)}


def _fitted(sizes: dict[str, str]) -> str:
    for name, size in sizes.items():
        if ".." in size:
            return name
    raise ValueError("friendly: expected a size with a range, got none")


def _general_kinds(op: Operation, table: Keys) -> Keys:
    """They change the activations: the tensors that grow with the fitted size."""
    sizes = size_expressions(op, table["friendly"])
    # The states grow with the batch, which is the first size.
    fitted = {_fitted(sizes), *(("sequences", "slots") if _fitted(sizes) == [*sizes][0] else ())}
    activations = [
        x
        for x in op.tensors
        if is_given(x, table.get("inputs", {}), table.get("outputs", []))
        and x.values not in ("cosine", "sine")
        and len(lengths := generated_axes(op, x)) > 1
        and fitted & {*names_in(",".join(lengths))}
    ]
    inputs = [x.name for x in activations if not x.is_output]
    scaled = {x.name: "scaled" for x in activations if x.values in _UNBOUNDED_VALUES}
    rows = {name: int(sizes[name]) for name in table["row"].split()}
    with_rows = [
        x.name
        for x in activations
        if not x.is_output and rows.keys() & names_in(generated_axes(op, x)[-1])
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


def _kind(op: Operation, table: Keys, name: str, kind: Keys) -> Keys:
    _require_among("keys", kind, _KIND_KEYS)
    changes, decodes = kind.get("tensors", {}), kind.get("decode", False)
    _require_among("tensors", changes, {x.name for x in op.tensors})
    table = table | {"variant": name, "size": "decode" if decodes else "cache"}
    call = table | kind
    friendly_call = table | {key: kind[key] for key in kind if key != "side_by_side"}
    friendly = size_expressions(op, call["step" if decodes else "friendly"])
    words = " ".join(changes.values()).split()
    sizes = friendly | ({"margin": _MARGINS} if "sliced" in words else {})
    sizes |= assignments(kind.get("sizes", ""))
    added = [size for size, word in (("times", "scaled"), ("margin", "sliced")) if word in words]
    _require_among("sizes", sizes, [*friendly, *added])
    _require_among("sizes", added, sizes)
    return {
        "note": _note(kind),
        "work": _expression(call["work"], [*friendly]),
        "fitted": "" if decodes else _fitted(friendly),
        "friendly": _sketch(op, friendly_call, friendly, {}),
        "awkward": _sketch(op, call, sizes, changes),
    }


def _kinds(op: Operation) -> list[Keys]:
    keys = knowledge(op)
    try:
        own = keys["awkward"]
        _require_among("keys", own, _TABLE_KEYS)
        table = keys.get("bench", {}) | own
        kinds = _general_kinds(op, table) | own.get("kinds", {})
        return [_kind(op, table, name, kind) for name, kind in kinds.items() if kind]
    except KeyError as error:
        raise ValueError(f"{op.name}: awkward: expected the key {error}, got none") from error
    except ValueError as error:
        raise ValueError(f"{op.name}: awkward: {error}") from error


def files(operations: list[Operation]) -> dict[str, str]:
    kinds = [kind for op in operations for kind in _kinds(op)]
    return {"tools/bench/awkward.jsonc": as_json(kinds=kinds)}
