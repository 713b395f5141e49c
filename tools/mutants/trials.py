"""Runs one kernel or mutant on its cases, and gets each judge's opinion."""

import dataclasses
import functools
import runpy
import tempfile
from pathlib import Path
from typing import Any

import torch

from lastbit import testing

from .mutations import Mutant
from .subjects import SUBJECTS, Arguments, Outputs, spacious


@dataclasses.dataclass(frozen=True)
class Trial:
    op: str
    mutant: Mutant
    dtype: str
    seeds: range
    device: str


@dataclasses.dataclass
class Outcome:
    """Of one seed's cases."""

    refusal: str = ""  # lastbit's first, if it has any.
    is_close: bool = True  # By `torch.testing.assert_close` with the float64 result, rounded.
    bits: list[bytes] = dataclasses.field(default_factory=list)


@functools.cache
def _cases(op: str, dtype: str, seed: int) -> list[tuple[testing.Case, Outputs]]:
    """With their results in float64, for which lastbit has no part."""

    def exact(case: testing.Case) -> Outputs:
        wide = {name: tensor.double() for name, tensor in case.inputs.items()}
        return SUBJECTS[op].formula(Arguments(**wide, **case.params))

    return [(case, exact(case)) for case in SUBJECTS[op].cases(op, dtype, seed)]


def _is_close(output: torch.Tensor, exact: torch.Tensor) -> bool:
    try:
        torch.testing.assert_close(output, exact.to(output.dtype))
    except AssertionError:
        return False
    return True


def _outcome(trial: Trial, kernel: Any, seed: int) -> Outcome:
    subject, outcome = SUBJECTS[trial.op], Outcome()
    intermediates = trial.dtype if subject.rounds and trial.dtype != "f32" else None
    for case, exacts in _cases(trial.op, trial.dtype, seed):
        inputs = {name: spacious(tensor, trial.device) for name, tensor in case.inputs.items()}
        outputs = [y.cpu() for y in subject.launch(kernel, Arguments(**inputs, **case.params))]
        for output, exact in zip(outputs, exacts, strict=True):
            outcome.is_close &= _is_close(output, exact)
            outcome.bits.append(output.flatten().view(torch.uint8).numpy().tobytes())
        if not outcome.refusal:
            report = testing.check_case(
                case, outputs, inexact=True, intermediates=intermediates, search_seconds=0
            )
            failed = [x for x in report.details["tensors"] if not x["passed"]]
            outcome.refusal = "".join(
                f"{case.origin}: {x['name']}: {x['failure']}" for x in failed[:1]
            )
    return outcome


def run(trial: Trial) -> tuple[Trial, list[Outcome] | str]:
    """An outcome for each seed, or else why the kernel does not run."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "mutant.py")  # Triton reads a kernel's source from its file.
        path.write_text(trial.mutant.source)
        try:
            kernel = runpy.run_path(str(path))[trial.op]
            return trial, [_outcome(trial, kernel, seed) for seed in trial.seeds]
        except Exception as error:  # Most often a mutant whose shapes or types do not fit.
            return trial, repr(error)[-600:]
