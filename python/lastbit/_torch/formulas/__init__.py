"""The operations as plain PyTorch, without their roundings, for autograd to differentiate.

A module is named after a family, and a function after an operation. Each takes the catalog's
arguments, with options at their defaults and `cu_seqlens` as a list, and returns results by name.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import Tensor

Arguments = SimpleNamespace
Results = dict[str, Tensor]

# By the part of a function's name before its flavour.
FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": torch.relu,
    "ex2": torch.exp2,
    "rcp": torch.reciprocal,
    "rsqrt": torch.rsqrt,
    "exp": torch.exp,
    "log": torch.log,
    "sin": torch.sin,
    "cos": torch.cos,
    "sigmoid": torch.sigmoid,
    "silu": F.silu,
    "sqrt": torch.sqrt,
    "lg2": torch.log2,
    "log2": torch.log2,
    "tanh": torch.tanh,
    "erf": torch.erf,
    "log1p": torch.log1p,
    "expm1": torch.expm1,
    "softplus": F.softplus,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
}


def rotate_halves(x: Tensor, cos: Tensor | None, sin: Tensor | None) -> Tensor:
    if cos is None or sin is None:
        return x
    turned, rest = x.tensor_split([cos.shape[-1]], dim=-1)
    low, high = turned.tensor_split(2, dim=-1)
    return torch.cat([turned * cos + torch.cat([-high, low], dim=-1) * sin, rest], dim=-1)


def by_sequence(
    cu_seqlens: list[int] | None, tensors: Sequence[Tensor], axis: int, states: Sequence[Tensor]
) -> Iterator[tuple[Sequence[Tensor], Sequence[Tensor]]]:
    """For each group of sequences of one length: its tokens along `axis`, and its rows of states.

    They are cut with `split`. The gradient of each slice would have the size of the whole.
    """
    if cu_seqlens is None or len(cu_seqlens) == 1:
        yield tensors, states
        return
    lengths = [end - begin for begin, end in itertools.pairwise(cu_seqlens)]
    pieces = [x.split(lengths, axis) for x in tensors] + [state.split(1) for state in states]
    for parts in zip(*pieces, strict=True):
        yield parts[: len(tensors)], parts[len(tensors) :]


def without_padding(x: Tensor, padding: Tensor | None) -> Tensor:
    """Zeros where the first axes are padding, so that a NaN there reaches no gradient."""
    if padding is None:
        return x
    return x.masked_fill(padding.view(*padding.shape, *[1] * (x.ndim - padding.ndim)), 0)


def read_slots(pool: Tensor, indices: Tensor | None) -> Tensor:
    if indices is None:
        return pool
    if len(pool) == 0:
        return pool.new_zeros(len(indices), *pool.shape[1:])
    return without_padding(pool[indices.clamp(min=0)], indices < 0)


def write_slots(pool: Tensor | None, indices: Tensor | None, rows: Tensor) -> Tensor:
    if pool is None or indices is None:
        return rows
    # Padding goes to a spare slot, which is then dropped.
    spare = torch.cat([pool, pool.new_zeros(1, *pool.shape[1:])])
    return spare.index_put((torch.where(indices < 0, len(pool), indices),), rows)[:-1]


class Serving:
    """A call's slots and flags."""

    def __init__(self, a: Arguments, tokens: int) -> None:
        given = vars(a).get  # A caller without a pool may leave them out.
        slots = given("state_indices")
        if given("num_accepted") is not None or (slots is not None and slots.ndim == 2):
            raise NotImplementedError("num_accepted: speculative decoding has no gradient")
        if slots is not None and a.pad_slot is not None:
            slots = slots.masked_fill(slots == a.pad_slot, -1)
        self.slots: Tensor | None = slots
        flags: Tensor | None = given("has_initial_state")
        self._fresh = None if flags is None else flags == 0
        self._padding = None if slots is None else slots < 0  # [B], or [1, T] if packed.
        if slots is not None and a.cu_seqlens is not None:
            ends = torch.as_tensor(a.cu_seqlens, device=slots.device)[1:].contiguous()
            places = torch.arange(tokens, device=slots.device)
            self._padding = (slots < 0)[torch.searchsorted(ends, places, right=True)][None]

    def live(self, x: Tensor) -> Tensor:
        """`x[B, T, ...]` with zeros for padding."""
        return without_padding(x, self._padding)

    def resumed(self, rows: Tensor) -> Tensor:
        """With zeros for the sequences that start fresh."""
        return without_padding(rows, self._fresh)

    def read(self, pool: Tensor | None, zeros: Tensor) -> Tensor:
        return zeros if pool is None else self.resumed(read_slots(pool, self.slots))

    def write(self, pool: Tensor | None, rows: Tensor) -> Tensor:
        return write_slots(pool, self.slots, rows)
