"""vLLM's buffers, which are padded to a fixed size so that a step can be captured in a graph."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

NULL_BLOCK_ID = 0


def with_spare_tokens(
    tokens: int, count: int, offsets: Tensor | None, *buffers: Tensor | None
) -> list[Any]:
    """Returns the offsets and `count` rows of each buffer, for a batch of `tokens`.

    Tokens after the last sequence become one more, with -1 in every buffer. Offsets on a GPU are
    not read, so there that sequence is always added, and may be empty.
    """
    rows = [None if x is None else x[:count] for x in buffers]
    if offsets is None or len(offsets) == 0 or (offsets.is_cpu and int(offsets[-1]) >= tokens):
        return [offsets, *rows]
    padded = [
        None if x is None else F.pad(x, (0, 0) * (x.ndim - 1) + (0, 1), value=-1) for x in rows
    ]
    return [F.pad(offsets, (0, 1), value=tokens), *padded]
