"""For kernel authors: golden cases, and assertions that report as `lastbit check` does.

Tensors may be NumPy's or PyTorch's, on any device, and the two kinds may be mixed.
"""

import dataclasses
import enum
import importlib
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, cast

from lastbit import _native
from lastbit._kept_inputs import KeptInputs, is_torch
from lastbit._types import ArrayLike

__all__ = [
    "Case",
    "Mismatch",
    "Report",
    "assert_case",
    "assert_equal",
    "check_case",
    "compare",
    "generate",
    "load_case",
    "run_case",
    "save_case",
    "suite",
]


@dataclasses.dataclass
class Case:
    """One call of an operation. Tensors and `params` have the names of the case format.

    `inexact` lists the outputs whose producer has no fixed order of summation. `intermediates` is
    the 16-bit dtype to which it rounds on its way, and a `tolerance` replaces the limits of single
    values. A generated case has a `name`, which pytest shows as its id.

    A case keeps a copy of each input, so that a kernel may overwrite it.
    """

    op: str
    inputs: dict[str, Any]
    outputs: dict[str, Any] = dataclasses.field(default_factory=dict)
    params: dict[str, Any] = dataclasses.field(default_factory=dict)
    origin: str = ""
    inexact: Sequence[str] = ()
    tolerance: float | None = None
    name: str = dataclasses.field(default="", compare=False)
    intermediates: Any = None

    def __setattr__(self, name: str, value: Any) -> None:
        is_plain = name == "inputs" and not isinstance(value, KeptInputs)
        super().__setattr__(name, KeptInputs(value) if is_plain else value)

    @property
    def __name__(self) -> str:
        return self.name or self.op


Framework = Literal["numpy", "torch"]
#: One tensor, or several in order or by name.
Tensors = ArrayLike | Sequence[ArrayLike | None] | Mapping[str, ArrayLike | None]
#: All outputs or none, their names, or a choice for each. None keeps the case's own list.
Inexact = bool | str | Sequence[str] | Mapping[str, bool] | None


@dataclasses.dataclass(frozen=True)
class Report:
    """True if the comparison passed. `text` and `details` are the command's text and JSON."""

    passed: bool
    text: str
    details: dict[str, Any]

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self.text


class Mismatch(AssertionError):
    """A failed assertion, with its `report`."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


class _Default(enum.Enum):
    STORED = "the case's own outputs"


#: Types that no operation takes, each with a dtype of its size that carries its bits.
_CARRIERS = {
    "float64": "int64",
    "int8": "uint8",
    "int16": "float16",
    "uint16": "float16",
    "uint32": "int32",
    "uint64": "int64",
}


def _on_host(tensor: Any) -> Any:
    return tensor.detach().cpu().resolve_neg() if is_torch(tensor) else tensor


def _carried(tensor: Any) -> tuple[Any, str]:
    """A tensor that the extension takes, and the name of its true type if that is another."""
    name = str(getattr(tensor, "dtype", "")).removeprefix("torch.")
    if name not in _CARRIERS:
        return tensor, ""
    framework = importlib.import_module("torch" if is_torch(tensor) else "numpy")
    return tensor.view(getattr(framework, _CARRIERS[name])), name


def _plain(value: Any) -> Any:
    """A scalar of NumPy or PyTorch, as JSON can write it."""
    if not hasattr(value, "item"):
        raise TypeError(f"params: expected names and numbers, got a {type(value).__name__}")
    return value.item()


def _rule(tolerance: float | None, intermediates: Any) -> dict[str, str]:
    limit = None if tolerance is None else repr(float(tolerance))
    return _flags(tolerance=limit, intermediates=intermediates)


def _as_file(case: Case) -> tuple[dict[str, str], dict[str, Any]]:
    if not isinstance(case, Case):
        raise TypeError(f"case: expected a lastbit.testing.Case, got {type(case).__name__}")
    params = {name: value for name, value in case.params.items() if value is not None}
    metadata = {
        "format": "lastbit-case-1",
        "op": str(case.op),
        "params": json.dumps(params, default=_plain),
        "origin": str(case.origin),
        "inexact": json.dumps([case.inexact] if isinstance(case.inexact, str) else [*case.inexact]),
    }
    metadata |= _rule(case.tolerance, case.intermediates)
    tensors = {
        prefix + name: _on_host(tensor)
        for prefix, group in (("in.", case.inputs), ("out.", case.outputs))
        for name, tensor in group.items()
        if tensor is not None
    }
    return metadata, tensors


def _from_file(metadata: Mapping[str, str], tensors: Mapping[str, Any]) -> Case:
    def group(prefix: str) -> dict[str, Any]:
        return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

    return Case(
        metadata["op"],
        group("in."),
        group("out."),
        json.loads(metadata["params"]),
        metadata["origin"],
        tuple(json.loads(metadata["inexact"])),
        float(metadata["tolerance"]) if "tolerance" in metadata else None,
        intermediates=metadata.get("intermediates"),
    )


def _encoded(path: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"path: expected no null byte, got {path!r}")
    return encoded


def _report(passed: bool, text: str, details: str) -> Report:
    return Report(passed, text.rstrip("\n"), json.loads(details))


def _wants_torch(framework: Framework) -> bool:
    if framework not in ("numpy", "torch"):
        raise ValueError(f"framework: expected 'numpy' or 'torch', got {framework!r}")
    importlib.import_module(framework)
    return framework == "torch"


def _flag(value: Any) -> str:
    """As `lastbit gen` takes it."""
    if isinstance(value, Mapping):
        return ",".join(f"{name}={size}" for name, size in value.items())
    if isinstance(value, (list, tuple)):
        return ",".join(map(_flag, value))
    return str(getattr(value, "__name__", value))


def _flags(**values: Any) -> dict[str, str]:
    return {name: _flag(value) for name, value in values.items() if value is not None}


def generate(
    op: str,
    shape: str | Sequence[int] | Mapping[str, int] = (),
    *,
    dtype: Any = "bf16",
    parameter_dtype: Any = None,
    output_dtype: Any = None,
    extras: str | Sequence[str] = (),
    seqlens: Sequence[int] = (),
    values: str = "normal",
    tables: str = "random",
    seed: int = 0,
    framework: Framework = "numpy",
    max_bytes: int = 4 << 30,
    **options: Any,
) -> Case:
    """The case that `lastbit gen` writes, with its golden outputs.

    `extras` names optional inputs, as `--with` does, and `options` are the operation's. A case
    whose inputs and outputs together need more than `max_bytes` raises ValueError.
    """
    settings = _flags(op=op, shape=shape, dtype=dtype, parameter_dtype=parameter_dtype, seed=seed)
    settings |= _flags(seqlens=seqlens, values=values, tables=tables, max_bytes=max_bytes)
    settings |= _flags(output_dtype=output_dtype)
    settings["with"] = _flag(extras or ())
    case = _from_file(*_native.generate_case(settings, _flags(**options), _wants_torch(framework)))
    case.name = "-".join(filter(None, [case.op, settings.get("shape"), settings.get("dtype")]))
    return case


def suite(
    *ops: str,
    dtypes: Any = (),
    tables: str = "random",
    seed: int = 0,
    framework: Framework = "numpy",
) -> list[Case]:
    """The cases of `lastbit gen --suite`, to parametrise a test over. No `ops` means all."""
    settings = _flags(ops=ops, dtypes=dtypes, tables=tables, seed=seed)
    files = _native.generate_suite(settings, _wants_torch(framework))
    return [dataclasses.replace(_from_file(*file), name=name) for name, file in files.items()]


def load_case(path: str | os.PathLike[str], framework: Framework = "numpy") -> Case:
    """Reads a case from safetensors or `.npz`. A file that is not a case raises ValueError."""
    as_torch = _wants_torch(framework)
    os.stat(path)  # Raises FileNotFoundError and its kin, as Python's callers expect.
    return _from_file(*_native.read_case(_encoded(path), as_torch))


def save_case(path: str | os.PathLike[str], case: Case) -> None:
    """Writes `.npz` or a C header (`.h`) if the path ends so, else safetensors; whole or not."""
    _native.write_case(_encoded(path), *_as_file(case))


def run_case(case: Case) -> Case:
    """A copy of `case`, on the host, with every output computed by lastbit."""
    metadata, tensors = _as_file(case)
    return _from_file(*_native.run_case(metadata, tensors, any(map(is_torch, tensors.values()))))


def _named_outputs(case: Case, outputs: Tensors) -> dict[str, Any]:
    if outputs is None:
        raise TypeError("outputs: expected tensors, got None; does the kernel return its result?")
    if isinstance(outputs, Mapping):
        named = dict(outputs)
    else:
        given: Any = outputs if isinstance(outputs, (list, tuple)) else [outputs]
        # A file sorts its tensors by name; a kernel returns them in lastbit's order.
        known = _native.output_names(str(case.op))
        names = [name for name in known if name in case.outputs or not case.outputs]
        if len(given) > len(names):
            raise ValueError(f"outputs: expected at most {len(names)}, {names}, got {len(given)}")
        named = dict(zip(names, given, strict=False))
    for name, tensor in named.items():
        if tensor is None:
            raise TypeError(
                f"outputs: {name}: expected a tensor, got None; leave it out to skip it"
            )
    return named


def _with_rule(case: Case, inexact: Inexact, tolerance: float | None, intermediates: Any) -> Case:
    """The arguments that are given take the place of the case's."""
    given = {"tolerance": tolerance, "intermediates": intermediates}
    changes: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    if inexact is None and changes:
        inexact = True
    if isinstance(inexact, bool):
        inexact = [*case.outputs] if inexact else []
    elif isinstance(inexact, Mapping):
        inexact = [name for name, is_inexact in inexact.items() if is_inexact]
    if inexact is not None:
        changes["inexact"] = inexact
        if not inexact:  # Without a list, `intermediates` would make all of them inexact.
            changes["intermediates"] = None
    return dataclasses.replace(case, **changes)


def check_case(
    case: Case | str | os.PathLike[str],
    outputs: Tensors | _Default = _Default.STORED,
    *,
    inexact: Inexact = None,
    intermediates: Any = None,
    tolerance: float | None = None,
    search_seconds: float = 5,
) -> Report:
    """Recomputes a case, or a case file, and compares its outputs.

    Your kernel's `outputs` take the place of the case's: by name, or in the order in which
    lastbit's own function returns them. If they have overwritten inputs, the case gets those back.

    `inexact` names the outputs that you sum in your own order, or is True for all. `intermediates`
    is "bf16" or "f16" if you round to that on the way. Without `inexact`, it or a `tolerance` holds
    for all outputs.
    """
    if not search_seconds >= 0:
        raise ValueError(f"search_seconds: expected at least 0, got {search_seconds}")
    title = None
    if isinstance(case, (str, os.PathLike)):
        title, case = os.fspath(case), load_case(case)
    if not isinstance(case, Case):
        raise TypeError(f"case: expected a lastbit.testing.Case, got {type(case).__name__}")
    inputs = cast(KeptInputs, case.inputs)
    given = case
    if outputs is not _Default.STORED:
        given = dataclasses.replace(case, outputs=_named_outputs(case, outputs), origin="")
    inputs.restore(given.outputs.values())
    metadata, tensors = _as_file(_with_rule(given, inexact, tolerance, intermediates))
    title = title or str(case.__name__)

    # A kernel may also have updated a state in place, and its caller have left that output out.
    changed = inputs.originals()
    left_out = [
        tuple(t.shape)
        for name, t in case.outputs.items()
        if name not in given.outputs and t is not None
    ]
    if states := {name: old for name, old in changed.items() if tuple(old.shape) in left_out}:
        before = tensors | {f"in.{name}": _on_host(old) for name, old in states.items()}
        if report := _report(*_native.check_case(metadata, before, title, 0)):
            inputs.update(states)
            return report
    report = _report(*_native.check_case(metadata, tensors, title, search_seconds))
    if report or not changed:
        return report
    note = f"  note: judged on {', '.join(changed)} as changed in place; did your kernel do that?"
    return dataclasses.replace(report, text=f"{report.text}\n{note}")


def _parts(actual: Any, reference: Any, name: str) -> dict[str, tuple[Any, Any]]:
    """The pairs of tensors in two tuples or dicts, by their names."""
    sides: list[Any] = [
        dict(enumerate(side)) if isinstance(side, (list, tuple)) else side
        for side in (actual, reference)
    ]
    if not any(isinstance(side, Mapping) for side in sides):
        return {} if actual is None and reference is None else {name: (actual, reference)}
    mine, theirs = ([*side] if isinstance(side, Mapping) else "one tensor" for side in sides)
    if {*mine} != {*theirs}:
        raise ValueError(f"{name}: expected the reference's entries, {theirs}, got {mine}")
    return {
        label: pair
        for key in theirs
        for label, pair in _parts(sides[0][key], sides[1][key], f"{name}[{key!r}]").items()
    }


def compare(
    actual: Tensors,
    reference: Tensors,
    *,
    inexact: bool = False,
    tolerance: float | None = None,
    intermediates: Any = None,
    name: str = "tensor",
) -> Report:
    """Compares bit for bit, with all NaNs equal; or by the case format's rule if `inexact`.

    `tolerance` and `intermediates` imply `inexact`. Shapes or dtypes that differ raise ValueError.
    Tuples, lists and dicts are compared entry by entry, and `details["tensors"]` has each report.
    """
    rule = _rule(tolerance, intermediates)
    if inexact or rule:
        rule["inexact"] = ""

    def compared(label: str, pair: tuple[Any, Any]) -> Report:
        (mine, my_type), (theirs, their_type) = (_carried(_on_host(side)) for side in pair)
        settings = rule | {"actual": my_type, "reference": their_type}
        return _report(*_native.compare(label, mine, theirs, settings))

    if not any(isinstance(side, (list, tuple, Mapping)) for side in (actual, reference)):
        return compared(name, (actual, reference))
    reports = [compared(*part) for part in _parts(actual, reference, name).items()]
    if not reports:
        raise ValueError(f"{name}: expected a tensor to compare, got none")
    details = {"passed": all(reports), "tensors": [report.details for report in reports]}
    return Report(all(reports), "\n".join(report.text for report in reports), details)


def assert_equal(
    actual: Tensors,
    reference: Tensors,
    *,
    inexact: bool = False,
    tolerance: float | None = None,
    intermediates: Any = None,
    name: str = "tensor",
) -> None:
    """Raises `Mismatch`, an AssertionError, unless `compare` passes."""
    __tracebackhide__ = True
    report = compare(
        actual,
        reference,
        inexact=inexact,
        tolerance=tolerance,
        intermediates=intermediates,
        name=name,
    )
    if not report:
        raise Mismatch(report)


def assert_case(
    case: Case | str | os.PathLike[str],
    outputs: Tensors | _Default = _Default.STORED,
    *,
    inexact: Inexact = None,
    intermediates: Any = None,
    tolerance: float | None = None,
    search_seconds: float = 5,
) -> None:
    """Raises `Mismatch` unless `check_case` passes. Its message names the cause, if it is known."""
    __tracebackhide__ = True
    report = check_case(
        case,
        outputs,
        inexact=inexact,
        intermediates=intermediates,
        tolerance=tolerance,
        search_seconds=search_seconds,
    )
    if not report:
        raise Mismatch(report)
