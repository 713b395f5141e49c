"""The scan of the first Mamba, whose decay differs for each entry of the state.

No scan kernel has that form. This one expands a few tokens at a time, so that their states stay in
the cache, where the stock function expands the whole sequence in memory.
"""

import torch
from torch import Tensor

import lastbit
from lastbit._types import Math

_BLOCK_ELEMENTS = 1 << 18
_EXP = {"cuda_fast": "exp_fast", "cuda_precise": "exp_precise", "portable": "exp_portable"}


def selective_scan(
    x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, math: Math
) -> tuple[Tensor, Tensor]:
    """`x`, `dt` `[B, T, D]`; `A[D, N]`; `B`, `C` `[B, T, N]`. Gives `(y, state[B, D, N])`."""
    batch, tokens, channels = x.shape
    x, dt, B, C = (t.transpose(0, 1).float() for t in (x, dt, B, C))
    rates = A.float().T.contiguous()
    state = x.new_zeros(batch, *rates.shape)
    length = max(1, _BLOCK_ELEMENTS // max(1, state.numel()))
    decay_buffer, state_buffer = x.new_empty(2, length, *state.shape)
    rows = list(zip(decay_buffer, state_buffer, strict=True))
    y = x.new_empty(tokens, batch, 1, channels)
    by_token = (dt[:, :, None], (dt * x)[:, :, None], B[..., None], C[:, :, None].contiguous(), y)
    for begin in range(0, tokens, length):
        steps, inputs, writes, reads, outputs = (t[begin : begin + length] for t in by_token)
        decays = torch.mul(steps, rates, out=decay_buffer[: len(steps)])
        lastbit.elementwise(decays, _EXP[math], out=decays)
        states = torch.mul(inputs, writes, out=state_buffer[: len(steps)])
        previous = state
        for decay, current in rows[: len(steps)]:
            previous = current.addcmul_(decay, previous)
        state.copy_(previous)
        torch.matmul(reads, states, out=outputs)
    return y[:, :, 0].transpose(0, 1), state.mT.contiguous()
