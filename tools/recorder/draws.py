"""Inputs that are the same on every machine, since they come from a name by integer arithmetic."""

import math
import zlib

import numpy as np
import torch
from torch import Tensor


def _split_mix(counters: np.ndarray) -> np.ndarray:
    state = counters * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ state >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> 27) * np.uint64(0x94D049BB133111EB)
    return state ^ state >> 31


def bell(name: str, *shape: int) -> Tensor:
    """float32 between -2 and 2. Each is the centred sum of a random word's four quarters."""
    first = (zlib.crc32(name.encode()) << 32) + 1
    words = _split_mix(np.arange(math.prod(shape), dtype=np.uint64) + np.uint64(first))
    total = sum((words >> shift & 0xFFFF).astype(np.int64) for shift in (0, 16, 32, 48))
    return (torch.tensor(total - 2 * 0xFFFF).float() / 2**16).view(shape)


def spread(dtype: torch.dtype, name: str, *shape: int) -> Tensor:
    """A product of two bells, which fills every bit of a float32."""
    return (bell(f"{name} {shape}", *shape) * (bell(name, *shape) * 2 + 3)).to(dtype)


def integers(name: str, limit: int, *shape: int) -> Tensor:
    return (bell(name, *shape) * 2**16).long() % limit
