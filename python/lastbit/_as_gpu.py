"""`as_gpu` and what it reports. PyTorch is imported only when it is entered."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field


class UnknownOperationError(NotImplementedError):
    """Under `as_gpu`, PyTorch was asked for a result whose bits on the GPU lastbit cannot give."""


@dataclass
class GpuReport:
    """The calls of an `as_gpu` block that a stock GPU may answer differently, with their counts."""

    outside: Counter[str] = field(default_factory=Counter)
    """Calls with one answer everywhere, but outside the range where the GPU is known to agree."""
    unknown: Counter[str] = field(default_factory=Counter)
    """Calls that `allow_unknown` left to PyTorch. Their bits may depend on the machine."""

    def __str__(self) -> str:
        lines = []
        for title, calls in (
            ("Outside the range where the stock GPU is known to agree:", self.outside),
            ("Unknown, and left to PyTorch:", self.unknown),
        ):
            lines += [title] if calls else []
            lines += [f"{count:8} x {call}" for call, count in calls.most_common()]
        return "\n".join(lines) or "Every call lay where the stock GPU is known to agree."


class _Blocks(threading.local):
    open = 0


_blocks = _Blocks()


def is_as_gpu() -> bool:
    """Whether this thread is inside an `as_gpu` block."""
    return _blocks.open > 0


@contextlib.contextmanager
def as_gpu(*, allow_unknown: bool = False) -> Iterator[GpuReport]:
    """Makes this thread's eager PyTorch compute the bits of an H100, on the CPU and on CUDA.

    An operation that is neither exact already nor replaced raises `UnknownOperationError`. With
    `allow_unknown` it runs as usual, and the report lists it.
    """
    if not isinstance(allow_unknown, bool):
        raise TypeError(f"as_gpu: allow_unknown: expected a bool, got {allow_unknown!r}")
    from lastbit._torch.as_gpu.modes import Functions, Operators

    report = GpuReport()
    operators = Operators(report, allow_unknown)
    _blocks.open += 1
    try:
        with operators, Functions(operators):
            yield report
    finally:
        _blocks.open -= 1
