from typing import Any

import torch
from torch import Tensor

from ..peer import Ggml, Peer, Tensors
from ..scan_peers import CHUNK, Step, by_head, decays, times


def _unit(x: Tensor, heads: int) -> Tensor:
    """L2-normalises, and repeats each key head for its value heads."""
    unit = x * (x * x).sum(-1, keepdim=True).add_(1e-6).rsqrt_()
    return unit.repeat_interleave(heads // len(x), 0)


def delta_chunk(*sequence: Tensor, state: Tensor) -> tuple[Tensor, ...]:
    q, k, v, log_decay, beta = (by_head(x) for x in sequence)
    q, k, beta = _unit(q, len(v)), _unit(k, len(v)), beta[..., None]
    from_start, between, to_end = decays(log_decay)
    error = torch.addcmul(v, from_start, k @ state, value=-1).mul_(beta)
    coupling = (k @ k.mT).mul_(between).mul_(beta)
    u = torch.linalg.solve_triangular(coupling, error, upper=False, unitriangular=True)
    y = (q @ state).mul_(from_start).baddbmm_((q @ k.mT).mul_(between), u)
    state = (state * from_start[:, -1:]).baddbmm_((k * to_end).mT, u)
    return y.mul_(q.shape[-1] ** -0.5).transpose(0, 1).to(sequence[2].dtype), state


def kda_chunk(*sequence: Tensor, state: Tensor) -> tuple[Tensor, ...]:
    """The decays go into the keys, which holds while a chunk's total stays within float32."""
    q, k, v, log_decay, beta = (by_head(x) for x in sequence)
    from_start = log_decay.cumsum(1).exp_()
    q, k, beta = _unit(q, len(v)).mul_(from_start), _unit(k, len(v)), beta[..., None]
    reads, writes = k * from_start, k / from_start
    error = torch.baddbmm(v, reads, state, alpha=-1).mul_(beta)
    coupling = (reads @ writes.mT).mul_(beta)
    u = torch.linalg.solve_triangular(coupling, error, upper=False, unitriangular=True)
    y = (q @ state).baddbmm_((q @ writes.mT).tril_(), u)
    state = torch.baddbmm(state, writes.mT, u).mul_(from_start[:, -1, :, None])
    return y.mul_(q.shape[-1] ** -0.5).transpose(0, 1).to(sequence[2].dtype), state


def delta_prefill(step: Step, **t: Tensor) -> tuple[Tensor, ...]:
    state = torch.zeros(t["v"].shape[2], t["k"].shape[-1], t["v"].shape[-1])
    pieces = []
    sequence = (
        t[name].split(CHUNK, 1) for name in ("q", "k", "v", "gk" if "gk" in t else "g", "beta")
    )
    for chunk in zip(*sequence, strict=True):
        y, state = step(*chunk, state=state)
        pieces.append(y)
    return torch.cat(pieces)[None], state[None]


def delta_token(**t: Tensor) -> tuple[Tensor, ...]:
    state, v = t["initial_state"][0], t["v"][0, 0]
    q, k = (_unit(t[name][0, 0].float(), len(v)) for name in "qk")
    state.mul_(t["gk" if "gk" in t else "g"].exp().view(len(v), -1, 1))
    u = (v - times(state.mT, k)).mul_(t["beta"].view(-1, 1))
    state.addcmul_(k[:, :, None], u[:, None])
    y = times(state.mT, q).mul_(q.shape[-1] ** -0.5)
    return y.to(v.dtype)[None, None], t["initial_state"]


def _for_ggml(t: Tensors) -> Ggml:
    """ggml's value head j reads key head j mod H, and its state is [V, K]."""
    key_heads = t["k"].shape[2]
    _, _, heads, width = t["v"].shape
    order = torch.arange(heads).view(key_heads, -1).t().flatten()
    back = order.argsort()
    state = t.get("initial_state", torch.zeros(1, heads, width, width))[:, order].mT.contiguous()
    by_value_head = [x[:, :, order] for x in (t["v"], t["g"][..., None], t["beta"][..., None])]

    def results(outputs: list[Tensor]) -> list[Tensor]:
        y, final = outputs[0].flatten().tensor_split((t["v"].numel(),))
        return [y.view_as(t["v"])[:, :, back], final.view_as(state)[:, back].mT]

    return Ggml([t["q"], t["k"], *by_value_head, state], results)


def _arguments(t: Tensors) -> dict[str, Any]:
    named = {name.replace("gk", "g"): x for name, x in t.items()}
    return dict(named, l2norm=True, final_state=t.get("initial_state", True))


GATED_DELTA_RULE = Peer(
    [delta_token],
    prefill=(delta_prefill, delta_chunk),
    arguments=_arguments,
    ggml=_for_ggml,
    ggml_dtypes=("f32",),
    variants={"KDA": Peer([delta_token], prefill=(delta_prefill, kda_chunk), arguments=_arguments)},
)
