"""`as_gpu`. PyTorch is imported only when it is entered."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from lastbit import _native
from lastbit._other_threads import watching_other_threads
from lastbit._report import GpuReport as GpuReport
from lastbit._report import UnknownOperationError as UnknownOperationError

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Thread(threading.local):
    blocks: tuple["_Block", ...] = ()


_thread = _Thread()


def is_as_gpu() -> bool:
    """Whether this thread is inside an `as_gpu` block."""
    return len(_thread.blocks) > 0


def note_outside(line: str) -> None:
    """Tells this thread's blocks of something that is not known to have the stock GPU's bits."""
    for report in {id(block.report): block.report for block in _thread.blocks}.values():
        report.outside[line] += 1


class _Block:
    def __init__(self, allow_unknown: bool, given: GpuReport | None) -> None:
        self._allow_unknown, self._given = allow_unknown, given

    def __enter__(self) -> GpuReport:
        from lastbit._torch.as_gpu.modes import watching_calls

        if self in _thread.blocks:
            raise RuntimeError("as_gpu: expected a new call for each block, got one that is open")
        self.report = self._given or GpuReport()
        again = _Block(self._allow_unknown, None)
        with contextlib.ExitStack() as stack:
            _native.hold_float_mode(True)
            stack.callback(self._leave)
            _thread.blocks += (self,)
            stack.enter_context(watching_other_threads(self.report))
            stack.enter_context(watching_calls(self.report, self._allow_unknown, again))
            self._closing = stack.pop_all()
        return self.report

    def __exit__(self, *exception: object) -> None:
        self._closing.close()

    def _leave(self) -> None:
        _thread.blocks = tuple(block for block in _thread.blocks if block is not self)
        _native.hold_float_mode(False)

    def __call__(self, function: _Function) -> _Function:
        resumes = (
            inspect.isgeneratorfunction,
            inspect.iscoroutinefunction,
            inspect.isasyncgenfunction,
        )
        if any(test(function) for test in resumes):
            expected = "expected one that does its work when called, got a generator or coroutine"
            raise TypeError(f"as_gpu: function: {expected}. Put a with block inside it")

        @functools.wraps(function)
        def covered(*args: Any, **kwargs: Any) -> Any:
            with _Block(self._allow_unknown, self._given):
                return function(*args, **kwargs)

        return cast(_Function, covered)


def as_gpu(*, allow_unknown: bool = False, report: GpuReport | None = None) -> _Block:
    """Makes this thread's eager PyTorch compute the bits of an H100, on the CPU and on CUDA.

    An operation that is neither exact already nor replaced raises `UnknownOperationError`. With
    `allow_unknown` it runs as usual, and the report lists it. A block adds to `report` if one is
    given. It is also a decorator, so `as_gpu(report=report)(function)` can be a thread's target.
    """
    if not isinstance(allow_unknown, bool):
        raise TypeError(f"as_gpu: allow_unknown: expected a bool, got {allow_unknown!r}")
    if not isinstance(report, GpuReport | None):
        raise TypeError(f"as_gpu: report: expected a GpuReport, got {type(report).__name__}")
    return _Block(allow_unknown, report)
