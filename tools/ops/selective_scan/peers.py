from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..peer import Function, Ggml, Peer, Tensors
from ..scan_peers import CHUNK, Step, by_head, decays, times


def _finish(y: Tensor, x: Tensor, t: Tensors) -> Tensor:
    y = y.addcmul_(x, t["D"])
    return (y.mul_(functional.silu(t["z"][0])) if "z" in t else y).to(x.dtype)[None]


def _advance(state: Tensor, x: Tensor, step: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """One token with one group of keys. The state changes in place."""
    state.mul_((step[..., None] * A).exp_()).addcmul_((step * x)[..., None], B.float())
    return times(state, C.float().expand(len(state), -1))


def token(**t: Tensor) -> tuple[Tensor, ...]:
    x, step = t["x"][0], functional.softplus(t["dt"][0, 0] + t["dt_bias"])
    y = _advance(t["initial_state"][0], x[0], step, t["A"], t["B"][0, 0], t["C"][0, 0])
    return _finish(y[None], x, t), t["initial_state"]


def token_by_token(advance: Function, **t: Tensor) -> tuple[Tensor, ...]:
    """A decay for each entry of the state leaves no product of matrices to use."""
    x, steps = t["x"][0], functional.softplus(t["dt"][0] + t["dt_bias"])
    state = torch.zeros(*x.shape[1:], t["B"].shape[-1])
    tokens = zip(x, steps, t["B"][0], t["C"][0], strict=True)
    y = torch.stack([advance(state, value, step, t["A"], B, C) for value, step, B, C in tokens])
    return _finish(y, x, t), state[None]


def chunk(*sequence: Tensor, A: Tensor, state: Tensor) -> tuple[Tensor, ...]:
    x, step, B, C = (by_head(part) for part in sequence)
    from_start, between, to_end = decays((step * A).squeeze(-1))
    x = x * step
    y = (C @ state.mT).mul_(from_start).baddbmm_((C @ B.mT) * between, x)
    state = (state * from_start[:, -1:]).add_((x * to_end).mT @ B)
    return y.transpose(0, 1), state


def chunk_by_chunk(advance: Step, **t: Tensor) -> tuple[Tensor, ...]:
    sequence = (t["x"], functional.softplus(t["dt"] + t["dt_bias"]), t["B"], t["C"])
    state = torch.zeros(*t["x"].shape[2:], t["B"].shape[-1])
    pieces = []
    for parts in zip(*(part.split(CHUNK, 1) for part in sequence), strict=True):
        y, state = advance(*parts, A=t["A"], state=state)
        pieces.append(y)
    return _finish(torch.cat(pieces), t["x"][0], t), state[None]


def _for_ggml(t: Tensors) -> Ggml:
    """ggml has one step for each head, so each channel of Mamba-1 is a head."""
    batch, tokens = t["x"].shape[:2]
    dt, size = t["dt"].flatten(2), t["B"].shape[-1]
    heads = dt.shape[-1]
    x, *gate = (t[name].view(batch, tokens, heads, -1) for name in "xz" if name in t)
    state = t.get("initial_state", torch.zeros(*x.shape[2:], size)).view(batch, heads, -1, size)
    A, D = t["A"].view(heads, -1), t["D"].expand(t["x"].shape[2:]).flatten().contiguous()
    slots = torch.arange(batch, dtype=torch.int32)
    inputs = [state, x, dt, t["dt_bias"].flatten(), A, t["B"], t["C"], slots, D, *gate]
    return Ggml(inputs, lambda got: [got[0], got[1].flatten()[x.numel() :]])


def _arguments(t: Tensors) -> dict[str, Any]:
    return dict(t, softplus=True, final_state=t.get("initial_state", True))


_MAMBA_1 = Peer(
    [token],
    prefill=(token_by_token, _advance),
    arguments=_arguments,
    ggml=_for_ggml,
    ggml_dtypes=("f32",),
)
SELECTIVE_SCAN = replace(
    _MAMBA_1, variants={"Mamba-2": replace(_MAMBA_1, prefill=(chunk_by_chunk, chunk))}
)
