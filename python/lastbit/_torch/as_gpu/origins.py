"""Where a tensor came from, in the few cases where the GPU's kernel depends on that."""

import weakref
from typing import Any

from torch import Tensor


class TensorSet:
    """Goes by identity, and keeps no member alive."""

    def __init__(self) -> None:
        self._members: dict[int, tuple[weakref.ref[Tensor], Tensor | None]] = {}

    def add(self, tensor: Tensor, origin: Tensor | None = None) -> Tensor:
        key, members = id(tensor), self._members
        members[key] = weakref.ref(tensor, lambda _: members.pop(key, None)), origin
        return tensor

    def origin_of(self, tensor: Tensor) -> Tensor | None:
        return self._members[id(tensor)][1] if tensor in self else None

    def discard(self, tensor: Tensor) -> None:
        self._members.pop(id(tensor), None)

    def __contains__(self, value: Any) -> bool:
        return id(value) in self._members


WIDENED = TensorSet()
"""float32 copies of float16 within a call. On a CPU, `softmax(dtype=float32)` starts with one."""

HOST_SCALARS = TensorSet()
"""Tensors without axes that were made without a device, and what was computed from them alone.

Beside a GPU they stay on the host, and its kernels take them as they take Python's numbers.
"""
