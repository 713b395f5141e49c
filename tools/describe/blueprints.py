"""What the case generator and the diagnosis take from each operation: `cases::Blueprint`."""

from .description import Operation, Tensor, names_in
from .knowledge import Keys, as_json, assignments, generated_axes, knowledge, size_options


def _nouns(op: Operation, tensor: Tensor) -> list[str]:
    if tensor.has_any_rank and len(tensor.axes) < 2:
        return ["row"] if op.inputs[0].axes and not tensor.axes else ["row", "channel"]
    named = ([op.axes[n].noun for n in names_in(axis) if n in op.axes] for axis in tensor.axes)
    return ["batch"] * tensor.has_any_rank + [(nouns or ["unit"])[0] for nouns in named]


def _output_nouns(op: Operation, tensor: Tensor) -> list[str]:
    """A lone kind of channel is just a channel."""
    nouns = _nouns(op, tensor)
    channels = [noun for noun in nouns if noun.endswith("channel")]
    return ["channel" if [noun] == channels else noun for noun in nouns]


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
    generate = knowledge(op)["generate"]
    words = {x.name: generate.get("when", {}).get(x.name, x.name) for x in op.inputs if x.optional}
    sizes = assignments(generate["sizes"])
    sizes_with = {key: assignments(own) for key, own in generate.get("sizes_with", {}).items()}
    all_sizes = {*sizes, *(name for own in sizes_with.values() for name in own)}

    def plan(x: Tensor) -> Keys:
        wanted_by = [word for name, word in words.items() if x.name in _brought(op, op.input(name))]
        kinds = {"fill": x.values, "storage": x.storage, "condition": [*dict.fromkeys(wanted_by)]}
        return {"name": x.name, "nouns": _nouns(op, x)} | kinds

    extras = [words[x.name] for x in sorted(op.inputs, key=lambda x: bool(x.indices)) if x.optional]
    extras += ["f32_stream" for x in op.inputs if x.storage == "stream"]
    extras += ["q8_0" for x in op.inputs if x.blocks]
    named = names_in(" ".join(axis for x in op.inputs for axis in generated_axes(op, x)))
    accepted = op.indices("accepted")
    written = [x for x in op.tensors if x.is_output or x.changed]
    return {
        "op": op.name,
        "sizes": [*sizes.items()],
        "sizes_with": {key: [*own.items()] for key, own in sizes_with.items()},
        "extras": [*dict.fromkeys(x for x in extras if x.isidentifier() and x not in all_sizes)],
        "options": [*assignments(generate.get("options", "")).items()],
        "size_options": [*size_options(op).items()],
        "length_options": [x.name for x in op.options if x.name in named],
        "rounds_to_bf16": written[0].dtype == "bf16",
        "has_draft_slots": accepted is not None and not accepted.most,
        "shapes": {x.name: generated_axes(op, x) for x in op.outputs + op.inputs},
        "inputs": [plan(x) for x in op.inputs if not x.indices],
        "row_indices": [
            {"name": x.name, "count": x.most.removesuffix(" - 1"), "optional": x.optional}
            for x in op.inputs
            if x.indices in ("rows", "list")
        ],
        "outputs": [
            {"name": x.name, "nouns": _output_nouns(op, x), "in_front_of": x.in_front_of}
            for x in written
        ],
        "suite": _suite(op, knowledge(op)["suite"]),
    }


def files(operations: list[Operation]) -> dict[str, str]:
    rows = [_blueprint(op) for op in operations]
    return {"tools/command/cases/blueprints.jsonc": as_json(blueprints=rows)}
