"""Steers PyTorch around the traps that would make it look slower than it is."""

import ctypes
import mmap
import resource
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

from .rows import Settings

VECTOR_BITS = {"avx512": 512, "avx2": 256}
HEAP_BYTES = 2 << 30
FEW_FAULTS = 4096
MOST_TRIES = 8

Result = TypeVar("Result")


def _keep_freed_pages() -> None:
    """Otherwise glibc maps and faults fresh pages for each large result."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)


def _page_in_constants() -> None:
    """Sleef loads its constants for rare cases under a mask that is nearly always empty.

    Such a load never faults its page in, and while the page is absent each one stalls the
    processor. That makes SiLU and softplus up to twenty times slower, in some processes only.
    """
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, permissions, *_, name = line.split()
        if permissions.startswith("r-") and ("libtorch_cpu" in name or "libsleef" in name):
            start, end = (int(address, 16) for address in span.split("-"))
            for page in range(start, end, mmap.PAGESIZE):
                ctypes.string_at(page, 1)


def _require_vector_code(target: str) -> None:
    from torch._inductor import cpu_vec_isa  # Only now: it takes seconds.

    bits = cpu_vec_isa.pick_vec_isa().bit_width()
    if bits < (wanted := VECTOR_BITS.get(target, 128)):
        raise RuntimeError(
            f"torch.compile would emit vectors of {bits} bits, not {wanted}; with conda's PyTorch, "
            "set TORCHINDUCTOR_VEC_ISA_OK=1 and preload libsleef.so"
        )


def set_up(settings: Settings) -> None:
    _keep_freed_pages()
    _page_in_constants()
    torch.set_num_threads(settings.threads)
    if "compiled" in settings.peers:
        _require_vector_code(settings.target)


def page_in_heap() -> None:
    """Leaves the allocator enough touched memory for the results of any large row."""
    torch.ones(HEAP_BYTES, dtype=torch.uint8)


def on_settled_heap(measure: Callable[[], Result]) -> Result:
    """Measures again while the heap still grows.

    The slivers that aligning a large result leaves can keep it from being reused, a few times over.
    """
    for _ in range(MOST_TRIES):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        result = measure()
        if resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < FEW_FAULTS:
            break
    return result
