"""Finds the threads that ran beside a mode's block. The mode cannot see their calls."""

import contextlib
import math
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from threading import Thread
from typing import Any

from lastbit._report import Report

# Progress bars and notebooks keep daemon threads, which wake for less CPU time than this.
_HOUSEKEEPING_SECONDS = 0.005

_lock = threading.Lock()
_started: dict[object, list[Thread]] = {}  # For each open block, the threads that began within it.
_outer_profiler: Any = None
# When each thread left its last block, and that block's report.
_last_block: weakref.WeakKeyDictionary[Thread, tuple[float, Report]] = weakref.WeakKeyDictionary()


def _on_start(*event: Any) -> None:
    """A profiler's first event is the only notice that Python gives of a new thread."""
    sys.setprofile(_outer_profiler)
    with _lock:
        for threads in _started.values():
            threads.append(threading.current_thread())
    if _outer_profiler is not None:
        _outer_profiler(*event)


@contextlib.contextmanager
def _collecting_new_threads() -> Iterator[list[Thread]]:
    global _outer_profiler
    block = object()
    with _lock:
        if not _started:
            _outer_profiler = threading.getprofile()
            threading.setprofile(_on_start)
        _started[block] = []
    try:
        yield _started[block]
    finally:
        with _lock:
            del _started[block]
            if not _started and threading.getprofile() is _on_start:
                threading.setprofile(_outer_profiler)


def _cpu_seconds(thread: Thread) -> float:
    """Infinite where it cannot be known, as for a thread that has ended."""
    if sys.platform == "linux" and thread.native_id is not None:
        with contextlib.suppress(OSError):
            # Linux's number for that thread's clock. Asking pthreads is unsafe once it has ended.
            return time.clock_gettime(~thread.native_id << 3 | 6)
    return math.inf


@contextlib.contextmanager
def watching_other_threads(report: Report) -> Iterator[None]:
    """Names each worker that ran meanwhile and entered no block of its own."""
    own, began = threading.current_thread(), time.monotonic()
    outer = _last_block.get(own, (0, report))
    _last_block[own] = math.inf, report
    workers = set(threading.enumerate()) - {own, threading.main_thread()}
    before = {thread: _cpu_seconds(thread) for thread in workers if thread.is_alive()}
    with _collecting_new_threads() as started:
        try:
            yield
        finally:
            _last_block[own] = outer if outer[0] == math.inf else (time.monotonic(), report)
            for thread in {*before, *started}:
                used = _cpu_seconds(thread) - before.get(thread, 0)
                slept = used <= (_HOUSEKEEPING_SECONDS if thread.daemon else 0)
                left, theirs = _last_block.get(thread, (-math.inf, report))
                if not slept and left < began:
                    report.outside[f"thread {thread.name!r}: it ran outside the mode"] += 1
                elif left >= began and theirs is not report and own is threading.main_thread():
                    # Workers' blocks may run side by side, but the main thread hands out work.
                    if theirs.outside or theirs.unknown:
                        report.outside[f"thread {thread.name!r}: its own report names calls"] += 1
