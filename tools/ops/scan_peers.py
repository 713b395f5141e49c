"""What the scans' peers share. They take one sequence, in float32.

Prefill is chunked into matrix products, which is many times faster than a loop over tokens.
"""

from collections.abc import Callable

import torch
from torch import Tensor

CHUNK = 64
Step = Callable[..., tuple[Tensor, ...]]


def by_head(x: Tensor) -> Tensor:
    """[1, T, H, ...] to [H, T, ...] in float32."""
    return x[0].transpose(0, 1).to(torch.float32, memory_format=torch.contiguous_format)


def decays(log_decay: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From the chunk's start to each token, from each token to each later one, and to the end."""
    total = log_decay.cumsum(-1)
    between = (total[:, :, None] - total[:, None]).clamp_(max=0).exp_().tril_()
    return total.exp()[..., None], between, between[:, -1, :, None]


def times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Each matrix by its vector. Inductor fuses the sum with its neighbours; eager needs BLAS."""
    if torch.compiler.is_compiling():
        return (matrices * vectors[:, None]).sum(-1)
    return torch.bmm(vectors[:, None], matrices.mT)[:, 0]
