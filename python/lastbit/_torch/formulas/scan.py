"""What the scans' formulas share.

They work on a chunk of tokens at a time with matrix products, so that autograd keeps one state for
each chunk and not for each token. Tensors are `[batch, heads, tokens, ...]` throughout.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from lastbit._torch.formulas import Arguments, Serving, by_sequence


def chunks(*tensors: Tensor, length: int = 64) -> list[tuple[Tensor, ...]]:
    if tensors[0].shape[2] == 0:
        return []
    return list(zip(*(tensor.split(length, dim=2) for tensor in tensors), strict=True))


def decays(log_decay: Tensor) -> tuple[Tensor, Tensor]:
    """The decay from before a chunk to each token, and `[i, j]` from token j to token i >= j."""
    # Sums of ranges, since differences of running sums lose the small terms after a large one.
    between = log_decay[..., None].expand(*log_decay.shape, log_decay.shape[-1]).tril(-1).cumsum(-2)
    return log_decay.cumsum(-1).exp()[..., None], between.exp().tril()


def heads_first(x: Tensor, heads: int) -> Tensor:
    return x.repeat_interleave(heads // max(x.shape[2], 1), dim=2).transpose(1, 2)


def scan_sequences(
    a: Arguments,
    serving: Serving,
    scan: Callable[..., tuple[Tensor, Tensor]],
    tensors: Sequence[Tensor],
    state_shape: Sequence[int],
) -> tuple[Tensor, Tensor]:
    """`y[B, T, heads, width]` and `final_state`, given scan(state, *tensors) -> (y, state)."""
    count = len(tensors[0]) if a.cu_seqlens is None else len(a.cu_seqlens) - 1
    initial = serving.read(a.initial_state, tensors[0].new_zeros(count, *state_shape))
    scans = [
        scan(state, *tokens)
        for tokens, (state,) in by_sequence(a.cu_seqlens, tensors, 2, [initial])
    ]
    y = torch.cat([y for y, _ in scans], dim=2).transpose(1, 2)
    return y, serving.write(a.initial_state, torch.cat([state for _, state in scans]))
