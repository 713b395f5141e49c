import torch
from torch import Tensor

from lastbit._torch.formulas import (
    Arguments,
    Results,
    by_sequence,
    read_slots,
    without_padding,
    write_slots,
)
from lastbit._torch.formulas.scan import chunks, decays, heads_first


def _delta_scan(state: Tensor, *tensors: Tensor) -> tuple[Tensor, Tensor]:
    outputs = [tensors[2][:, :, :0]]
    for q, k, v, g, beta in chunks(*tensors):
        since_start, between = decays(g)
        # Each token's correction depends on the earlier ones in its chunk: a triangular system.
        corrections = torch.linalg.solve_triangular(
            beta[..., None] * (k @ k.mT * between).tril(-1),
            beta[..., None] * (v - (k * since_start) @ state),
            upper=False,
            unitriangular=True,
        )
        outputs.append((q * since_start) @ state + (q @ k.mT * between) @ corrections)
        state = state * since_start[:, :, -1:] + (k * between[:, :, -1, :, None]).mT @ corrections
    return torch.cat(outputs, dim=2), state


def _padding_tokens(a: Arguments) -> Tensor | None:
    """`[B]`, or `[1, T]` for packed sequences."""
    if a.state_indices is None or a.cu_seqlens is None:
        return None if a.state_indices is None else a.state_indices < 0
    lengths = a.state_indices.new_tensor(a.cu_seqlens).diff()
    return (a.state_indices < 0).repeat_interleave(lengths)[None]


def gated_delta_rule(a: Arguments) -> Results:
    padding = _padding_tokens(a)
    q, k, v, g, beta = (without_padding(x, padding) for x in (a.q, a.k, a.v, a.g, a.beta))
    heads = v.shape[2]
    if a.l2norm:
        q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    q = q * (max(q.shape[-1], 1) ** -0.5 if a.scale is None else a.scale)
    tensors = [heads_first(x, heads) for x in (q, k, v, g, beta)]
    if a.initial_state is None:
        count = len(v) if a.cu_seqlens is None else len(a.cu_seqlens) - 1
        initial = k.new_zeros(count, heads, k.shape[-1], v.shape[-1])
    else:
        initial = read_slots(a.initial_state, a.state_indices)
    scans = [
        _delta_scan(state, *tokens)
        for tokens, (state,) in by_sequence(a.cu_seqlens, tensors, 2, [initial])
    ]
    y = torch.cat([y for y, _ in scans], dim=2).transpose(1, 2)
    states = torch.cat([state for _, state in scans])
    return {
        "y": without_padding(y, padding),
        "final_state": write_slots(a.initial_state, a.state_indices, states),
    }
