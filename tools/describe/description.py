"""An operation's description, as read from core/src/ops/FAMILY/NAME.toml.

docs/internals/descriptions.md explains every key. An unknown key or name is an error.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomllib

from .dtypes import Table

ROOT = Path(__file__).resolve().parents[2]
OPS = ROOT / "core/src/ops"
USUAL_AXES = {"B": "batch", "T": "token", "L": "token", "H": "head", "D": "channel"}
DTYPE_TABLE = Table(tomllib.loads((OPS / "dtypes.toml").read_text()))
#: Those in which the self-test and the benchmark run every operation.
DTYPES = DTYPE_TABLE.sets["usual_floats"]
#: By their name in lastbit::OptionType: the C++ type, the C type, Python's and the default.
NUMBERS: dict[str, tuple[str, str, str, Any]] = {
    "boolean": ("bool", "bool", "bool", False),
    "integer": ("int64_t", "int64_t", "int", 0),
    "optional_integer": ("std::optional<int64_t>", "lb_optional_int", "int", None),
    "real": ("double", "double", "float", 0.0),
    "optional_real": ("std::optional<double>", "lb_optional_real", "float", None),
}


def names_in(expression: str) -> list[str]:
    return [name for name in re.findall(r"[A-Za-z_]\w*", expression) if name != "or"]


@dataclass
class Choice:
    name: str
    type: str
    note: str
    values: dict[str, str]  # With their notes.


@dataclass
class Axis:
    noun: str
    called: str = ""  # As an error names its length.
    least: str = ""
    most: str = ""
    even: bool = False
    divides: str = ""
    option: str = ""
    otherwise: str = ""
    default: str = ""


@dataclass
class Tensor:
    name: str
    is_output: bool
    shape: str
    note: str = ""
    optional: bool = False
    needs: list[str] = field(default_factory=list)
    excludes: list[str] = field(default_factory=list)
    dtype: str = ""
    accepts: str = ""
    accepted: list[str] = field(default_factory=list, init=False)  # Every dtype that it may have.
    moves: list[str] = field(default_factory=list)
    member: str = ""  # In the struct of arguments.
    added: int = 0
    # Of an input:
    values: str = ""
    storage: str = "main"
    changed: bool = False
    may_be_scalar: bool = False
    may_be_shared: bool = False
    may_be_f32: bool = False
    blocks: dict[str, int] = field(default_factory=dict)
    may_mix: str = ""
    indices: str = ""
    pool: str = ""
    most: str = ""
    # Of an output:
    in_place: list[str] = field(default_factory=list)
    instead_of_fp8: str = ""
    in_front_of: str = ""
    succeeds: str = ""
    order: str = ""
    described_with: list[str] = field(default_factory=list)

    @property
    def axes(self) -> list[str]:
        """Without the `...` that stands for any leading axes."""
        return [axis for axis in self.shape.split(", ") if axis != "..."]

    @property
    def has_any_rank(self) -> bool:
        return self.shape.startswith("...")

    @property
    def role(self) -> str:
        if self.is_output:
            return "output"
        return "index" if self.indices else "inout" if self.changed else "input"

    @property
    def replaceable(self) -> list[str]:
        """The inputs whose very view it may be."""
        return [self.succeeds] if self.succeeds else self.in_place


@dataclass
class Option:
    name: str
    type: str
    note: str = ""
    default: Any = None
    required: bool = False
    automatic: str = ""
    automatic_in_f16: str = ""
    added: int = 0
    choice: Choice | None = None

    def __post_init__(self) -> None:
        if self.default is None:
            self.default = [*self.choice.values][0] if self.choice else NUMBERS[self.type][3]


@dataclass
class Operation:
    name: str
    family: str  # The name of its folders and of its public header.
    number: int
    summary: str
    axes: dict[str, Axis]
    inputs: list[Tensor]
    outputs: list[Tensor]
    options: list[Option]
    trials: list[dict[str, Any]]
    unusual: list[str] = field(default_factory=list)
    scratch: list[str] = field(default_factory=list)
    gradient: str = "formula"
    group: dict[str, Any] = field(default_factory=dict)
    serves: str = ""

    @property
    def args(self) -> str:
        return "".join(word.capitalize() for word in self.name.split("_")) + "Args"

    @property
    def tensors(self) -> list[Tensor]:
        return self.inputs + self.outputs

    def input(self, name: str) -> Tensor:
        return {tensor.name: tensor for tensor in self.inputs}[name]

    def neighbour(self, tensor: Tensor, name: str) -> Tensor:
        """What a tensor's `needs` means: one of its own side if there is one, else an input."""
        own_side = self.outputs if tensor.is_output else []
        return {other.name: other for other in self.inputs + own_side}[name]

    def indices(self, kind: str) -> Tensor | None:
        return next((tensor for tensor in self.inputs if tensor.indices == kind), None)

    @property
    def states(self) -> dict[str, str | None]:
        """The inputs that it may update, each with the output that replaces it, if there is one."""
        changed: dict[str, str | None] = {x.name: None for x in self.inputs if x.changed}
        return changed | {x.succeeds: x.name for x in self.outputs if x.succeeds}

    @property
    def pools(self) -> list[str]:
        """The states that slots index."""
        return [*self.states] if self.indices("slots") else []

    @property
    def members(self) -> dict[str, Tensor | Option]:
        """Those of its struct, in order. A group of tensors has one of them for its value."""
        ordered: list[Tensor | Option] = [*self.tensors, *self.options]
        ordered.sort(key=lambda x: x.added)
        return {x.member.partition(".")[0] if isinstance(x, Tensor) else x.name: x for x in ordered}


def read_toml(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text())


def load_choices() -> dict[str, Choice]:
    choices = {}
    for name, keys in read_toml(OPS / "choices.toml").items():
        listed = keys["values"]
        values = listed if isinstance(listed, dict) else dict.fromkeys(listed, "")
        choices[name] = Choice(name, keys["type"], keys["note"], values)
    return choices


def _check_names(op: Operation) -> None:
    sizes = {*op.axes, *(option.name for option in op.options)}
    for tensor in op.tensors:
        if unknown := set(names_in(tensor.shape)) - sizes:
            raise ValueError(f"{tensor.name}: expected axes or options, got {sorted(unknown)}")
        if not (tensor.dtype if tensor.is_output else tensor.values or tensor.indices):
            wanted = "dtype" if tensor.is_output else "values"
            raise ValueError(f"{tensor.name}: expected the key {wanted!r}, got none")
        for name in (*tensor.moves, *tensor.replaceable, tensor.order, tensor.in_front_of):
            if name:
                op.input(name)
    if not op.trials:
        raise ValueError("expected a trial for the self-test, got none")
    if wrong := [x["digests"] for x in op.trials if len(x["digests"]) != len(DTYPES)]:
        raise ValueError(f"digests: expected one for each of {DTYPES}, got {len(wrong[0])}")


def _accepted(op: Operation, tensor: Tensor) -> list[str]:
    """The set that it names, or else the dtypes that its rule can give."""
    if tensor.accepts or not tensor.dtype:
        default = "index_dtypes" if tensor.indices else "usual_floats"
        return DTYPE_TABLE.members(tensor.accepts or default)
    models = filter(None, [*tensor.dtype.split(" or "), tensor.succeeds])
    given = [[x] if x in DTYPE_TABLE.rows else _accepted(op, op.input(x)) for x in models]
    return DTYPE_TABLE.ordered([x for each in given for x in each] + ["f32"] * tensor.may_be_f32)


def _serving(pool: str) -> dict[str, Any]:
    keys = read_toml(OPS / "serving.toml")
    keys["inputs"]["state_indices"] |= {"pool": pool, "needs": [pool]}
    keys["inputs"]["has_initial_state"]["needs"] = [pool]
    return keys


def _load(path: Path, paths: dict[str, Path], choices: dict[str, Choice]) -> Operation:
    keys = read_toml(path)
    lender = read_toml(paths[keys.pop("borrows")]) if "borrows" in keys else {}

    serving = _serving(keys["serves"]) if "serves" in keys else {}

    def entries(table: str) -> dict[str, dict[str, Any]]:
        lent, gained = lender.get(table, {}) | serving.get(table, {}), serving.get(table, {})
        listed = keys.pop(table, {})
        names = [x for x in listed if x not in gained or "added" in listed[x]] + [*gained]
        return {name: lent.get(name, {}) | listed.get(name, {}) for name in names}

    axes = lender.get("axes", {}) | keys.pop("axes", {})
    inputs, outputs = entries("inputs"), entries("outputs")
    used = [name for tensor in inputs.values() for name in names_in(tensor["shape"])]
    axes = {name: USUAL_AXES[name] for name in used if name in USUAL_AXES} | axes
    for name, own in outputs.items():
        # A state's successor is like it, unless it says otherwise.
        state = inputs[own["succeeds"]] if "succeeds" in own else {}
        outputs[name] = {k: state[k] for k in ("shape", "optional", "needs") if k in state} | own
    op = Operation(
        name=path.stem,
        family=path.parent.name,
        axes={n: Axis(**x) if isinstance(x, dict) else Axis(x) for n, x in axes.items()},
        inputs=[Tensor(name, False, **own) for name, own in inputs.items()],
        outputs=[Tensor(name, True, **own) for name, own in outputs.items()],
        options=[
            Option(n, **x, choice=choices.get(x["type"])) for n, x in entries("options").items()
        ],
        trials=keys.pop("trials", []),
        **keys,
    )
    for tensor in op.tensors:
        part = tensor.name.removesuffix("_state")
        grouped = part != tensor.name and part in op.group.get("parts", ())
        struct = "final_state" if tensor.is_output else "initial_state"
        tensor.member = f"{struct}.{part}" if grouped else tensor.name
        if not tensor.is_output and tensor.dtype in DTYPE_TABLE.rows:
            tensor.accepts, tensor.dtype = tensor.dtype, ""  # It is tied to no other input.
        tensor.accepted = _accepted(op, tensor)
    _check_names(op)
    return op


def load_operations() -> list[Operation]:
    """In the catalog's order."""
    choices, paths = load_choices(), {path.stem: path for path in OPS.glob("*/*.toml")}
    operations = []
    for path in paths.values():
        try:
            operations.append(_load(path, paths, choices))
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path.relative_to(ROOT)}: {error!r}") from error
    operations.sort(key=lambda op: op.number)
    if [op.number for op in operations] != [*range(len(operations))]:
        raise ValueError("number: expected the operations to count from 0, got a gap or a repeat")
    return operations
