"""Where a tensor came from, in the few cases where the GPU's kernel depends on that."""

import weakref
from typing import Any

from torch import Tensor


class TensorSet:
    """Goes by identity, and keeps no tensor alive."""

    def __init__(self) -> None:
        self._members: dict[int, weakref.ref[Tensor]] = {}

    def add(self, tensor: Tensor) -> Tensor:
        key, members = id(tensor), self._members
        members[key] = weakref.ref(tensor, lambda _: members.pop(key, None))
        return tensor

    def __contains__(self, value: Any) -> bool:
        return id(value) in self._members


WIDENED = TensorSet()
"""float32 copies of float16. On a CPU, `softmax(dtype=float32)` starts with one."""

HOST_SCALARS = TensorSet()
"""Tensors without axes that were made without a device, and what was computed from them alone.

Beside a GPU they stay on the host, and its kernels take them as they take Python's numbers.
"""
