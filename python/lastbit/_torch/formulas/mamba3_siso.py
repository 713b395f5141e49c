import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lastbit._torch.formulas import (
    Arguments,
    Results,
    Serving,
    by_sequence,
)
from lastbit._torch.formulas.scan import chunks, decays, heads_first


def _rotate_pairs(x: Tensor, theta: Tensor) -> Tensor:
    turned, rest = x.tensor_split([2 * theta.shape[-1]], dim=-1)
    even, odd, cos, sin = turned[..., 0::2], turned[..., 1::2], theta.cos(), theta.sin()
    pairs = torch.stack([even * cos - odd * sin, even * sin + odd * cos], dim=-1)
    return torch.cat([pairs.flatten(-2), rest], dim=-1)


def _mamba_scan(a: Arguments, state: list[Tensor], *tensors: Tensor) -> tuple[Tensor, list[Tensor]]:
    """`state` is a stream state. A four-part one is the same with a gamma of 0."""
    q, k, v, log_decay, gamma, back, turns = tensors
    angle, ssm, last_k, last_v, last_gamma = state
    if v.shape[2] == 0:
        return v, state
    theta = angle[:, :, None] + turns.double().cumsum(2)
    if a.angles == "tanh_wrapped":
        theta = theta.remainder(2 * math.pi)
    theta = theta.to(angle.dtype)
    q, k = _rotate_pairs(q, theta), _rotate_pairs(k, theta)
    ssm = ssm + (last_v * (last_gamma + back[:, :, 0])[..., None])[..., None] * last_k[:, :, None]
    # A token's term is added once the next token gives its weight, so the last one's waits.
    weighted_k = k * F.pad(gamma[:, :, :-1] + back[:, :, 1:], (0, 1))[..., None]
    outputs = []
    for q_chunk, k_chunk, v_chunk, decay_chunk in chunks(q, weighted_k, v, log_decay):
        since_start, between = decays(decay_chunk)
        within = (q_chunk @ k_chunk.mT * between).tril(-1) @ v_chunk
        outputs.append((q_chunk * since_start) @ ssm.mT + within)
        ssm = ssm * since_start[:, :, -1:] + (v_chunk * between[:, :, -1, :, None]).mT @ k_chunk
    y = torch.cat(outputs, dim=2) + ((q * k).sum(-1) * gamma)[..., None] * v
    return y, [theta[:, :, -1], ssm, k[:, :, -1], v[:, :, -1], gamma[:, :, -1]]


def mamba3_siso(a: Arguments) -> Results:
    batch, tokens, heads, width = a.V.shape
    serving = Serving(a, tokens)
    for name in ("Q", "K", "V", "Angles", "Z"):
        vars(a)[name] = None if vars(a)[name] is None else serving.live(vars(a)[name])
    a.ADT, a.DT, a.Trap = (serving.live(x.mT).mT for x in (a.ADT, a.DT, a.Trap))
    names = ("angle_state", "ssm_state", "k_state", "v_state", "gamma_state")
    count = batch if a.cu_seqlens is None else len(a.cu_seqlens) - 1
    shapes = ((a.Angles.shape[-1],), (width, a.K.shape[-1]), (a.K.shape[-1],), (width,), ())
    initial = [
        serving.read(vars(a)[name], a.V.new_zeros(count, heads, *shape))
        for name, shape in zip(names, shapes, strict=True)
    ]
    rates = a.Angles.tanh() * math.pi if a.angles == "tanh_wrapped" else a.Angles
    share = a.Trap.sigmoid()
    tensors = (
        heads_first(a.Q, heads) + a.Q_bias[:, None],
        heads_first(a.K, heads) + a.K_bias[:, None],
        a.V.transpose(1, 2),
        a.ADT,
        a.DT * share,
        a.DT * (1 - share),
        rates.transpose(1, 2) * a.DT[..., None],
    )
    scans = [
        _mamba_scan(a, [*state], *parts)
        for parts, state in by_sequence(a.cu_seqlens, tensors, 2, initial)
    ]
    y = torch.cat([y for y, _ in scans], dim=2).transpose(1, 2)
    if a.D is not None:
        y = y + a.D[:, None] * a.V
    if a.Z is not None:
        y = y * F.silu(a.Z)
    final = {name: torch.cat([state[i] for _, state in scans]) for i, name in enumerate(names)}
    if "gamma_state" not in a.results:
        weighted_v = final["v_state"] * final["gamma_state"][..., None]
        final["ssm_state"] = (
            final["ssm_state"] + weighted_v[..., None] * final["k_state"][:, :, None]
        )
    return {"y": serving.live(y)} | {n: serving.write(vars(a)[n], x) for n, x in final.items()}
