"""What the scans' formulas share.

They work on a chunk of tokens at a time with matrix products, so that autograd keeps one state for
each chunk and not for each token. Tensors are `[batch, heads, tokens, ...]` throughout.
"""

from torch import Tensor

_CHUNK = 64


def chunks(*tensors: Tensor) -> list[tuple[Tensor, ...]]:
    if tensors[0].shape[2] == 0:
        return []
    return list(zip(*(tensor.split(_CHUNK, dim=2) for tensor in tensors), strict=True))


def decays(log_decay: Tensor) -> tuple[Tensor, Tensor]:
    """The decay from before a chunk to each token, and `[i, j]` from token j to token i >= j."""
    # Sums of ranges, since differences of running sums lose the small terms after a large one.
    between = log_decay[..., None].expand(*log_decay.shape, log_decay.shape[-1]).tril(-1).cumsum(-2)
    return log_decay.cumsum(-1).exp()[..., None], between.exp().tril()


def heads_first(x: Tensor, heads: int) -> Tensor:
    return x.repeat_interleave(heads // max(x.shape[2], 1), dim=2).transpose(1, 2)
