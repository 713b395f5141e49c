"""`reproducible` and `as_gpu`. PyTorch is imported only when one of them is entered."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from lastbit import _native
from lastbit._other_threads import watching_other_threads
from lastbit._report import Block, Mode, OpenBlocks
from lastbit._report import GpuReport as GpuReport
from lastbit._report import Report as Report
from lastbit._report import UnknownOperationError as UnknownOperationError

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Report = TypeVar("_Report", bound=Report)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open = OpenBlocks()


_thread = _Thread()


def is_as_gpu() -> bool:
    """Whether this thread is inside a block of any of the three modes."""
    return len(_thread.open.blocks) > 0


def running_mode() -> Mode | None:
    """That of this thread's innermost block."""
    return _thread.open.mode if _thread.open.blocks else None


def note_outside(line: str) -> None:
    """Tells this thread's `as_gpu` blocks of something that may not have the stock GPU's bits."""
    _thread.open.note(line)


class _Scope(Generic[_Report]):
    """A context manager, and a decorator."""

    def __init__(
        self, mode: Mode, allow_unknown: bool, kind: type[_Report], given: _Report | None
    ) -> None:
        if not isinstance(allow_unknown, bool):
            got = f"expected a bool, got {allow_unknown!r}"
            raise TypeError(f"{mode.function}: allow_unknown: {got}")
        if given is not None and not isinstance(given, kind):
            got = f"expected a {kind.__name__}, got {type(given).__name__}"
            raise TypeError(f"{mode.function}: report: {got}")
        self._mode, self._allow_unknown, self._kind, self._given = mode, allow_unknown, kind, given
        self._closing: contextlib.ExitStack | None = None

    def _like(self, given: _Report | None) -> "_Scope[_Report]":
        return _Scope(self._mode, self._allow_unknown, self._kind, given)

    def __enter__(self) -> _Report:
        from lastbit._torch.as_gpu.modes import watching_calls

        if self._closing is not None:
            expected = "expected a new call for each block, got one that is open"
            raise RuntimeError(f"{self._mode.function}: {expected}")
        report = self._given or self._kind()
        block = Block(self._mode, report, self._allow_unknown, self._like(None))
        with contextlib.ExitStack() as stack:
            _native.hold_float_mode(True)
            stack.callback(_native.hold_float_mode, False)
            stack.enter_context(watching_other_threads(report))
            stack.enter_context(watching_calls(_thread.open, block))
            self._closing = stack.pop_all()
        return report

    def __exit__(self, *exception: object) -> None:
        closing, self._closing = self._closing, None
        if closing is not None:
            closing.close()

    def __call__(self, function: _Function) -> _Function:
        resumes = (
            inspect.isgeneratorfunction,
            inspect.iscoroutinefunction,
            inspect.isasyncgenfunction,
        )
        if any(test(function) for test in resumes):
            expected = "expected one that does its work when called, got a generator or coroutine"
            raise TypeError(
                f"{self._mode.function}: function: {expected}. Put a with block inside it"
            )

        @functools.wraps(function)
        def covered(*args: Any, **kwargs: Any) -> Any:
            with self._like(self._given):
                return function(*args, **kwargs)

        return cast(_Function, covered)


def reproducible(*, allow_unknown: bool = False, report: Report | None = None) -> _Scope[Report]:
    """Makes this thread's eager PyTorch give one answer, on any machine and in any batch.

    It takes lastbit's portable orders, which are the fastest on a CPU and are no GPU's. The
    arguments are those of `as_gpu`, and it is a decorator too.
    """
    return _Scope(Mode.PORTABLE, allow_unknown, Report, report)


def as_gpu(
    *, allow_unknown: bool = False, report: GpuReport | None = None, stock: bool = False
) -> _Scope[GpuReport]:
    """Makes this thread's eager PyTorch compute the bits of an H100, on the CPU and on CUDA.

    It keeps the orders of a prefill, so that the batch changes no bit. With `stock` it follows the
    GPU's choice of kernel for every shape instead, so that `generate` equals the GPU's.

    An operation that is neither exact already nor replaced raises `UnknownOperationError`. With
    `allow_unknown` it runs as usual, and the report lists it. A block adds to `report` if one is
    given. It is also a decorator, so `as_gpu(report=report)(function)` can be a thread's target.
    """
    if not isinstance(stock, bool):
        raise TypeError(f"as_gpu: stock: expected a bool, got {stock!r}")
    return _Scope(Mode.STOCK if stock else Mode.FIXED, allow_unknown, GpuReport, report)
