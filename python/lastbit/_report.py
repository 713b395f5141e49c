"""The three modes, a thread's open blocks, what they report, and how they refuse."""

import enum
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar
from weakref import WeakSet


class Mode(enum.Enum):
    """Which orders of summation a block takes."""

    PORTABLE = enum.auto()  # reproducible()
    FIXED = enum.auto()  # as_gpu()
    STOCK = enum.auto()  # as_gpu(stock=True)

    @property
    def function(self) -> str:
        return "reproducible" if self is Mode.PORTABLE else "as_gpu"


class UnknownOperationError(NotImplementedError):
    """Inside a mode's block, PyTorch was asked for a result whose bits lastbit cannot fix."""


@dataclass
class Report:
    """The calls of a `reproducible` block whose bits may depend on the machine, with counts."""

    outside: Counter[str] = field(default_factory=Counter)
    """Whatever ran, but lies outside the mode's promise, by name and reason."""
    unknown: Counter[str] = field(default_factory=Counter)
    """Calls that `allow_unknown` left to PyTorch. Their bits may depend on the machine."""
    saw_calls: bool = False
    """Whether any call of PyTorch's came under the mode."""

    _OUTSIDE: ClassVar[str] = "May differ on another machine:"
    _CLEAN: ClassVar[str] = "Every call has the same bits on every machine."

    def __str__(self) -> str:
        lines = [] if self.saw_calls else ["The mode saw no call. It covers only its own thread."]
        for title, calls in (
            (self._OUTSIDE, self.outside),
            ("Unknown, and left to PyTorch:", self.unknown),
        ):
            lines += [title] if calls else []
            lines += [f"{count:8} x {call}" for call, count in calls.most_common()]
        return "\n".join(lines) or self._CLEAN


@dataclass
class GpuReport(Report):
    """The calls of an `as_gpu` block that a stock GPU may answer differently, with their counts."""

    _OUTSIDE = "Outside the range where the stock GPU is known to agree:"
    _CLEAN = (
        "Every call lay where the stock GPU is known to agree.\n"
        "That is known of PyTorch 2.11 on an H100 or an H200."
    )


@dataclass(eq=False)
class Block:
    mode: Mode
    report: Report
    allow_unknown: bool
    again: Callable[[Callable[..., Any]], Callable[..., Any]]  # Puts a function in a like block.
    models: WeakSet[Any] = field(default_factory=WeakSet)  # Those whose tables it has looked at.


class OpenBlocks:
    """Those of one thread. The innermost chooses the orders, and each hears of every call."""

    def __init__(self) -> None:
        self._keep([])

    def _keep(self, blocks: list[Block]) -> None:
        self.blocks = blocks
        self.mode = blocks[-1].mode if blocks else Mode.FIXED
        self._reports = [*{id(block.report): block.report for block in blocks}.values()]
        self._gpu_reports = [report for report in self._reports if isinstance(report, GpuReport)]

    def add(self, block: Block) -> None:
        self._keep([*self.blocks, block])
        if block.mode is Mode.PORTABLE:
            self.note("reproducible: a block whose orders are not a GPU's")

    def remove(self, block: Block) -> None:
        self._keep([other for other in self.blocks if other is not block])

    def note(self, line: str) -> None:
        """Of something that is not known to have the stock GPU's bits."""
        for report in self._gpu_reports:
            report.outside[line] += 1

    def note_varying(self, line: str) -> None:
        """Of something whose bits may even depend on the machine."""
        for report in self._reports:
            report.outside[line] += 1

    def meet_call(self) -> None:
        for report in self._reports:
            report.saw_calls = True

    def meet_unknown(self, call: str) -> None:
        for block in reversed(self.blocks):
            if not block.allow_unknown:
                name = block.mode.function
                why = "the GPU's bits are not known"
                why = "lastbit has no fixed order for it" if block.mode is Mode.PORTABLE else why
                raise UnknownOperationError(
                    f"{name}: {call}: {why}. {name}(allow_unknown=True) leaves such calls to "
                    "PyTorch, and lists them"
                ) from None
        for report in self._reports:
            report.unknown[call] += 1
