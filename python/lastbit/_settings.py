"""Where calls run. Nothing here changes a bit of a result."""

import contextlib
import operator
from collections.abc import Iterator
from typing import SupportsIndex

from lastbit import _native
from lastbit._types import Backend

_MAX_THREADS = 4096


def backends() -> list[str]:
    """Those of "scalar", "simd" and "cuda" that this build can run on this machine."""
    return _native.backends()


def targets() -> list[str]:
    """The SIMD instruction sets, such as "avx2", that this build can run on this machine."""
    return _native.targets()


@contextlib.contextmanager
def using(
    *,
    backend: Backend | None = None,
    target: str | None = None,
    threads: int | None = None,
    check_device_indices: bool | None = None,
) -> Iterator[None]:
    """Changes how the calling thread's calls run, within a `with` block.

    `threads=0`, the default, follows PyTorch if it is imported, and otherwise `OMP_NUM_THREADS` or
    the number of processors. With `check_device_indices`, a call with offsets or slots on a GPU
    waits for its kernels, and raises ValueError if they were bad.
    """
    before = _native.get_settings()
    for argument, name in (("backend", backend), ("target", target)):
        if name is not None and not isinstance(name, str):
            raise TypeError(f"{argument}: expected a str, got {type(name).__name__}")
    if threads is not None and not isinstance(threads, SupportsIndex):
        raise TypeError(f"threads: expected an int, got {type(threads).__name__}")
    if threads is not None and not 0 <= threads <= _MAX_THREADS:
        raise ValueError(f"threads: expected at least 0 and at most {_MAX_THREADS}, got {threads}")
    if check_device_indices not in (None, True, False):
        raise TypeError(f"check_device_indices: expected a bool, got {check_device_indices!r}")
    _native.set_settings(
        before[0] if backend is None else backend,
        before[1] if target is None else target,
        before[2] if threads is None else operator.index(threads),
        before[3] if check_device_indices is None else bool(check_device_indices),
    )
    try:
        yield
    finally:
        _native.set_settings(*before)
