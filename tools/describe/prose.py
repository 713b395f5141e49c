"""What a description says of each argument, in words: for the headers and for the manual."""

from .description import DTYPE_TABLE, Operation, Option, Tensor, names_in

_INDICES = {
    "offsets": "Offsets from 0 to the length, which cut a batch of one into sequences.",
    "ids": "Each token's sequence; a negative id is padding.",
    "slots": "Each sequence's slot in `{pool}`, all distinct; a negative one is padding (y = 0).",
    "positions": "Not negative.",
    "rows": "Each token's row of the tables.",
    "list": "The row of each key, in the order of summation; a negative one hides the key.",
    "flags": "0 starts a sequence from zeros, whatever its state holds.",
    "accepted": "How many of the previous call's tokens stand, from 1 on.",
}


def _either(names: list[str], word: str = "or") -> str:
    return f" {word} ".join(f"`{name}`" for name in names)


def dtype_of(tensor: Tensor) -> str:
    if tensor.accepts or not tensor.dtype or tensor.dtype in DTYPE_TABLE.rows:
        *others, last = [tensor.dtype] if tensor.dtype and not tensor.accepts else tensor.accepted
        return f"{', '.join(others)} or {last}" if others else last
    tied = f"as {_either(tensor.dtype.split(' or '))}" + ", or f32" * tensor.may_be_f32
    if tensor.may_mix:
        tied += f"; {' and '.join(DTYPE_TABLE.members(tensor.may_mix))} may be mixed"
    return tied


def _blocks_note(tensor: Tensor) -> str:
    note = "As u8 the last axis has {bytes} bytes for each {elements} elements."
    return note.format(**tensor.blocks) if tensor.blocks else ""


def tensor_notes(op: Operation, tensor: Tensor) -> str:
    accepted = op.indices("accepted")
    has_drafts = tensor.indices == "slots" and accepted is not None and not accepted.most
    sentences = [
        "Optional." * tensor.optional,
        "Changed in place." * tensor.changed,
        "Without the leading axes it serves the whole batch." * tensor.may_be_shared,
        _INDICES.get(tensor.indices, "").format(pool=tensor.pool),
        "A second axis gives each token a slot, for speculation." * has_drafts,
        f"At most {tensor.most}." * bool(tensor.most),
        tensor.note,
        _blocks_note(tensor),
        f"Needs {_either(tensor.needs, 'and')}." * bool(tensor.needs),
        f"Excludes {_either(tensor.excludes, 'and')}." * bool(tensor.excludes),
        f"May be {_either(tensor.in_place)}." * bool(tensor.in_place),
        f"May be the front part of each row of `{tensor.in_front_of}`." * bool(tensor.in_front_of),
        f"May be the input `{tensor.succeeds}`, which keeps its dtype." * bool(tensor.succeeds),
    ]
    if tensor.succeeds in op.pools:
        allowed = "absent or " * (len(op.pools) == 1)
        sentences.append(
            f"With `state_indices` the call works in place: it is {allowed}that input."
        )
    return " ".join(filter(None, sentences))


def option_notes(op: Operation, option: Option) -> str:
    sentences = ["Required." * option.required, option.note]
    if option.automatic:
        in_f16 = f", or `{option.automatic_in_f16}` in f16" * bool(option.automatic_in_f16)
        sentences.append(f"`automatic` is `{option.automatic}`{in_f16}.")
    for name, axis in op.axes.items():
        if axis.option == option.name:
            default = f", else {axis.default}" * bool(axis.default)
            sentences.append(f"{name}. If unset it is that of the first state given{default}.")
    return " ".join(filter(None, sentences))


def axis_rules(op: Operation) -> list[str]:
    used = {name for tensor in op.tensors for name in names_in(tensor.shape)}
    rules = []
    for name, axis in op.axes.items():
        parts = [
            "is even" * axis.even,
            f"is at least {axis.least}" * (axis.least not in ("", "0")),
            f"is at most {axis.most}" * bool(axis.most),
            f"divides {axis.divides}" * bool(axis.divides),
        ]
        if name in used and any(parts):
            rules.append(f"{name} {' and '.join(filter(None, parts))}.")
    if offsets := op.indices("offsets"):
        rules.append(f"Without `{offsets.name}`, {names_in(offsets.shape)[0]} = B.")
    if slots := op.indices("slots"):
        rules.append(f"Without `{slots.name}`, {op.input(slots.pool).axes[0]} = {slots.shape}.")
    return rules
