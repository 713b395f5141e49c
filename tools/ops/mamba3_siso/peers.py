from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..peer import Peer, Tensors
from ..scan_peers import CHUNK, Step, by_head, decays, times


def _rotate_pairs(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    width = 2 * cos.shape[-1]
    if not torch.compiler.is_compiling():
        torch.view_as_complex(x[..., :width].unflatten(-1, (-1, 2))).mul_(torch.complex(cos, sin))
        return x
    even, odd = x[..., 0:width:2], x[..., 1:width:2]
    turned = torch.stack((even * cos - odd * sin, even * sin + odd * cos), -1).flatten(-2)
    return torch.cat((turned, x[..., width:]), -1)


def mamba3_chunk(
    *sequence: Tensor, biases: tuple[Tensor, ...], theta: Tensor, state: Tensor
) -> tuple[Tensor, ...]:
    queries, keys, values, gate, angles, log_decay, dt, gamma, weight = sequence
    q_bias, k_bias, skip = biases
    log_decay, dt, gamma, weight = (x[0].t() for x in (log_decay, dt, gamma, weight))
    theta = theta + (by_head(angles) * dt[..., None]).cumsum(1)
    cos, sin = theta.cos(), theta.sin()
    q = _rotate_pairs(by_head(queries) + q_bias[:, None], cos, sin)
    k = _rotate_pairs(by_head(keys) + k_bias[:, None], cos, sin)
    v = by_head(values)
    from_start, between, to_end = decays(log_decay)
    scores = (q @ k.mT).mul_((between * weight[:, None]).tril_(-1) + torch.diag_embed(gamma))
    y = (q @ state.mT).mul_(from_start).baddbmm_(scores, v).addcmul_(v, skip[:, None, None])
    state = (state * from_start[:, -1:]).baddbmm_((v * (to_end * weight[..., None])).mT, k)
    y = y.mul_(functional.silu(by_head(gate))).transpose(0, 1).to(values.dtype)
    return y, theta[:, -1:].contiguous(), state


def mamba3_prefill(step: Step, **t: Tensor) -> tuple[Tensor, ...]:
    _, _, heads, width = t["V"].shape
    gamma = t["DT"] * t["Trap"].float().sigmoid()
    weight = gamma + functional.pad((t["DT"] - gamma)[..., 1:], (0, 1))
    sequence = [t[name] for name in ("Q", "K", "V", "Z", "Angles")]
    sequence += [x.mT for x in (t["ADT"], t["DT"], gamma, weight)]
    biases = t["Q_bias"], t["K_bias"], t["D"]
    theta = torch.zeros(heads, 1, t["Angles"].shape[-1])
    state = torch.zeros(heads, width, t["Q"].shape[-1])
    pieces = []
    for chunk in zip(*(x.split(CHUNK, 1) for x in sequence), strict=True):
        y, theta, state = step(*chunk, biases=biases, theta=theta, state=state)
        pieces.append(y)
    return torch.cat(pieces)[None], state[None]


def mamba3_token(**t: Tensor) -> tuple[Tensor, ...]:
    dt, state, v = t["DT"][0], t["ssm_state"][0], t["V"][0, 0].float()
    gamma = dt * t["Trap"][0].float().sigmoid()
    theta = t["angle_state"][0].addcmul_(t["Angles"][0, 0], dt)
    biased = torch.stack((t["Q"][0, 0] + t["Q_bias"], t["K"][0, 0] + t["K_bias"]))
    q, k = _rotate_pairs(biased, theta.cos(), theta.sin())
    last_k = t["k_state"][0] * (dt - gamma + t["gamma_state"].t())
    state.addcmul_(t["v_state"][0, :, :, None].float(), last_k[:, None])
    state.mul_(t["ADT"][0, :, :, None].exp())
    own = torch.addcmul(t["D"][:, None], (q * k).sum(-1, keepdim=True), gamma)
    y = times(state, q).addcmul_(own, v).mul_(functional.silu(t["Z"][0, 0]))
    t["k_state"].copy_(k)
    t["v_state"].copy_(v)
    t["gamma_state"].copy_(gamma.t())
    return y.to(t["V"].dtype)[None, None], t["ssm_state"]


def _arguments(t: Tensors) -> dict[str, Any]:
    state = tuple(x for name, x in t.items() if name.endswith("_state"))
    others = {name: x for name, x in t.items() if not name.endswith("_state")}
    return {**others, "initial_state": state or None, "final_state": state or True}


MAMBA3_SISO = Peer(
    [mamba3_token],
    prefill=(mamba3_prefill, mamba3_chunk),
    outputs=("y", "ssm_state"),
    arguments=_arguments,
)
