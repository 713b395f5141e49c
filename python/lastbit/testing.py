"""For kernel authors: golden cases, and assertions that report as `lastbit check` does.

Tensors may be NumPy's or PyTorch's, on any device, and the two kinds may be mixed.
"""

import dataclasses
import importlib
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from lastbit import _native
from lastbit._types import ArrayLike

__all__ = [
    "Case",
    "Mismatch",
    "Report",
    "assert_case",
    "assert_equal",
    "check_case",
    "compare",
    "load_case",
    "run_case",
    "save_case",
]


@dataclasses.dataclass
class Case:
    """One call of an operation. Tensors and `params` have the names of the case format.

    `inexact` lists the outputs whose producer has no fixed order of summation, and `tolerance`
    replaces their default tolerance.
    """

    op: str
    inputs: dict[str, Any]
    outputs: dict[str, Any] = dataclasses.field(default_factory=dict)
    params: dict[str, Any] = dataclasses.field(default_factory=dict)
    origin: str = ""
    inexact: Sequence[str] = ()
    tolerance: float | None = None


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


def _is_torch(tensor: Any) -> bool:
    return hasattr(tensor, "detach")


def _on_host(tensor: Any) -> Any:
    return tensor.detach().cpu().resolve_neg() if _is_torch(tensor) else tensor


def _plain(value: Any) -> Any:
    """A scalar of NumPy or PyTorch, as JSON can write it."""
    if not hasattr(value, "item"):
        raise TypeError(f"params: expected names and numbers, got a {type(value).__name__}")
    return value.item()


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
    if case.tolerance is not None:
        metadata["tolerance"] = repr(float(case.tolerance))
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
    )


def _encoded(path: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"path: expected no null byte, got {path!r}")
    return encoded


def _report(passed: bool, text: str, details: str) -> Report:
    return Report(passed, text.rstrip("\n"), json.loads(details))


def load_case(path: str | os.PathLike[str], framework: Literal["numpy", "torch"] = "numpy") -> Case:
    """Reads a case from safetensors or `.npz`. A file that is not a case raises ValueError."""
    if framework not in ("numpy", "torch"):
        raise ValueError(f"framework: expected 'numpy' or 'torch', got {framework!r}")
    importlib.import_module(framework)
    os.stat(path)  # Raises FileNotFoundError and its kin, as Python's callers expect.
    return _from_file(*_native.read_case(_encoded(path), framework == "torch"))


def save_case(path: str | os.PathLike[str], case: Case) -> None:
    """Writes `.npz` or a C header (`.h`) if the path ends so, else safetensors; whole or not."""
    _native.write_case(_encoded(path), *_as_file(case))


def run_case(case: Case) -> Case:
    """A copy of `case`, on the host, with every output computed by lastbit."""
    metadata, tensors = _as_file(case)
    return _from_file(*_native.run_case(metadata, tensors, any(map(_is_torch, tensors.values()))))


def check_case(case: Case | str | os.PathLike[str]) -> Report:
    """Recomputes a case, or a case file, and compares its outputs. The inputs stay as they are."""
    if isinstance(case, (str, os.PathLike)):
        return _report(*_native.check_case(*_as_file(load_case(case)), os.fspath(case)))
    return _report(*_native.check_case(*_as_file(case), str(case.op)))


def compare(
    actual: ArrayLike,
    reference: ArrayLike,
    *,
    inexact: bool = False,
    tolerance: float | None = None,
    name: str = "tensor",
) -> Report:
    """Compares bit for bit, with all NaNs equal; or by the case format's rule if `inexact`.

    A `tolerance` implies `inexact`. Shapes or dtypes that differ raise ValueError.
    """
    limit = None if tolerance is None else repr(float(tolerance))
    tensors = (_on_host(actual), _on_host(reference))
    return _report(*_native.compare(name, *tensors, bool(inexact) or limit is not None, limit))


def assert_equal(
    actual: ArrayLike,
    reference: ArrayLike,
    *,
    inexact: bool = False,
    tolerance: float | None = None,
    name: str = "tensor",
) -> None:
    """Raises `Mismatch`, an AssertionError, unless `compare` passes."""
    __tracebackhide__ = True
    report = compare(actual, reference, inexact=inexact, tolerance=tolerance, name=name)
    if not report:
        raise Mismatch(report)


def assert_case(case: Case | str | os.PathLike[str]) -> None:
    """Raises `Mismatch` unless `check_case` passes. Its message names the cause, if it is known."""
    __tracebackhide__ = True
    report = check_case(case)
    if not report:
        raise Mismatch(report)
