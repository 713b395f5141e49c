"""`as_gpu`. PyTorch is imported only when it is entered."""

import contextlib
import threading
from collections.abc import Iterator

from lastbit import _native
from lastbit._other_threads import watching_other_threads
from lastbit._report import GpuReport as GpuReport
from lastbit._report import UnknownOperationError as UnknownOperationError


class _Blocks(threading.local):
    reports: tuple[GpuReport, ...] = ()


_blocks = _Blocks()


def is_as_gpu() -> bool:
    """Whether this thread is inside an `as_gpu` block."""
    return len(_blocks.reports) > 0


def note_outside(line: str) -> None:
    """Tells this thread's blocks of something that is not known to have the stock GPU's bits."""
    for report in _blocks.reports:
        report.outside[line] += 1


@contextlib.contextmanager
def as_gpu(*, allow_unknown: bool = False, report: GpuReport | None = None) -> Iterator[GpuReport]:
    """Makes this thread's eager PyTorch compute the bits of an H100, on the CPU and on CUDA.

    An operation that is neither exact already nor replaced raises `UnknownOperationError`. With
    `allow_unknown` it runs as usual, and the report lists it. A block adds to `report` if one is
    given. It is also a decorator, so `as_gpu(report=report)(function)` can be a thread's target.
    """
    if not isinstance(allow_unknown, bool):
        raise TypeError(f"as_gpu: allow_unknown: expected a bool, got {allow_unknown!r}")
    if not isinstance(report, GpuReport | None):
        raise TypeError(f"as_gpu: report: expected a GpuReport, got {type(report).__name__}")
    from lastbit._torch.as_gpu.modes import watching_calls

    report, outer = report or GpuReport(), _blocks.reports
    _native.hold_float_mode(True)
    try:
        _blocks.reports = (*outer, report)
        with watching_other_threads(report), watching_calls(report, allow_unknown):
            yield report
    finally:
        _blocks.reports = outer
        _native.hold_float_mode(False)
