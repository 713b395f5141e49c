"""The rows of a pool of states that one call uses, so that autograd never copies the pool."""

import torch
from torch import Tensor

from lastbit import _native
from lastbit._torch import hooks


def require(condition: Tensor, message: str) -> None:
    """Raises ValueError now, or in a compiled graph RuntimeError when it runs."""
    if torch.compiler.is_compiling():
        hooks.assert_in_graph(condition, message)
    elif not condition:
        raise ValueError(message)


class UsedRows:
    """`read` and `indices` stand for a pool of `count` states and its slots, until `write`.

    Padding rows keep their place, so that no shape depends on the slots' values.
    """

    def __init__(
        self, operation: str, count: int, given: Tensor, pad_slot: int | None, validated: bool
    ) -> None:
        slots = (given if pad_slot is None else given.masked_fill(given == pad_slot, -1)).flatten()
        self._rows = torch.arange(len(slots), device=slots.device)
        self._live = (slots >= 0) & (slots < count)  # As on a GPU, a bad slot is padding.
        self._slots = torch.where(self._live, slots, 0).long()
        self.indices = torch.where(self._live, self._rows, -1).view(given.shape)
        if _needs_check(slots, validated):
            ordered = slots.sort().values
            repeated = (ordered[1:] == ordered[:-1]) & (ordered[1:] >= 0)
            expected = "expected distinct slots in range, got others"
            valid = (slots < count).all() & ~repeated.any()
            require(valid, f"{operation}: state_indices: {expected}")

    def read(self, pool: Tensor) -> Tensor:
        return pool.index_select(0, self._slots)

    def write(self, pool: Tensor, rows: Tensor) -> None:
        # Padding repeats the write of the first live row; without one, slot 0 is written back.
        source = torch.where(self._live, self._rows, self._live.int().argmax())
        own = (source == self._rows).view(-1, *[1] * (rows.ndim - 1))
        values = torch.where(own, rows, rows.detach().index_select(0, source))
        pool.index_put_((self._slots[source],), values)


def _needs_check(slots: Tensor, validated: bool) -> bool:
    if torch.compiler.is_compiling():
        return slots.is_cpu
    return validated and slots.is_cuda and _native.get_settings()[3]
