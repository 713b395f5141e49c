"""The scans in PyTorch, for one sequence, in float32.

Prefill is chunked into matrix products, which is many times faster than a loop over tokens. Only
the step over one chunk is compiled.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

CHUNK = 64
Step = Callable[..., tuple[Tensor, ...]]


def _by_head(x: Tensor) -> Tensor:
    """[1, T, H, ...] to [H, T, ...] in float32."""
    return x[0].transpose(0, 1).to(torch.float32, memory_format=torch.contiguous_format)


def _decays(log_decay: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From the chunk's start to each token, from each token to each later one, and to the end."""
    total = log_decay.cumsum(-1)
    between = (total[:, :, None] - total[:, None]).clamp_(max=0).exp_().tril_()
    return total.exp()[..., None], between, between[:, -1, :, None]


def _rotate_pairs(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    width = 2 * cos.shape[-1]
    if not torch.compiler.is_compiling():
        torch.view_as_complex(x[..., :width].unflatten(-1, (-1, 2))).mul_(torch.complex(cos, sin))
        return x
    even, odd = x[..., 0:width:2], x[..., 1:width:2]
    turned = torch.stack((even * cos - odd * sin, even * sin + odd * cos), -1).flatten(-2)
    return torch.cat((turned, x[..., width:]), -1)


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Each matrix by its vector. Inductor fuses the sum with its neighbours; eager needs BLAS."""
    if torch.compiler.is_compiling():
        return (matrices * vectors[:, None]).sum(-1)
    return torch.bmm(vectors[:, None], matrices.mT)[:, 0]


def mamba3_chunk(
    *sequence: Tensor, biases: tuple[Tensor, ...], theta: Tensor, state: Tensor
) -> tuple[Tensor, ...]:
    queries, keys, values, gate, angles, log_decay, dt, gamma, weight = sequence
    q_bias, k_bias, skip = biases
    log_decay, dt, gamma, weight = (x[0].t() for x in (log_decay, dt, gamma, weight))
    theta = theta + (_by_head(angles) * dt[..., None]).cumsum(1)
    cos, sin = theta.cos(), theta.sin()
    q = _rotate_pairs(_by_head(queries) + q_bias[:, None], cos, sin)
    k = _rotate_pairs(_by_head(keys) + k_bias[:, None], cos, sin)
    v = _by_head(values)
    from_start, between, to_end = _decays(log_decay)
    scores = (q @ k.mT).mul_((between * weight[:, None]).tril_(-1) + torch.diag_embed(gamma))
    y = (q @ state.mT).mul_(from_start).baddbmm_(scores, v).addcmul_(v, skip[:, None, None])
    state = (state * from_start[:, -1:]).baddbmm_((v * (to_end * weight[..., None])).mT, k)
    y = y.mul_(functional.silu(_by_head(gate))).transpose(0, 1).to(values.dtype)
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
    y = _times(state, q).addcmul_(own, v).mul_(functional.silu(t["Z"][0, 0]))
    t["k_state"].copy_(k)
    t["v_state"].copy_(v)
    t["gamma_state"].copy_(gamma.t())
    return y.to(t["V"].dtype)[None, None], t["ssm_state"]


def _unit(x: Tensor, heads: int) -> Tensor:
    """L2-normalises, and repeats each key head for its value heads."""
    unit = x * (x * x).sum(-1, keepdim=True).add_(1e-6).rsqrt_()
    return unit.repeat_interleave(heads // len(x), 0)


def delta_chunk(*sequence: Tensor, state: Tensor) -> tuple[Tensor, ...]:
    q, k, v, log_decay, beta = (_by_head(x) for x in sequence)
    q, k, beta = _unit(q, len(v)), _unit(k, len(v)), beta[..., None]
    from_start, between, to_end = _decays(log_decay)
    error = torch.addcmul(v, from_start, k @ state, value=-1).mul_(beta)
    coupling = (k @ k.mT).mul_(between).mul_(beta)
    u = torch.linalg.solve_triangular(coupling, error, upper=False, unitriangular=True)
    y = (q @ state).mul_(from_start).baddbmm_((q @ k.mT).mul_(between), u)
    state = (state * from_start[:, -1:]).baddbmm_((k * to_end).mT, u)
    return y.mul_(q.shape[-1] ** -0.5).transpose(0, 1).to(sequence[2].dtype), state


def delta_prefill(step: Step, **t: Tensor) -> tuple[Tensor, ...]:
    state = torch.zeros(t["v"].shape[2], t["k"].shape[-1], t["v"].shape[-1])
    pieces = []
    sequence = (t[name].split(CHUNK, 1) for name in ("q", "k", "v", "g", "beta"))
    for chunk in zip(*sequence, strict=True):
        y, state = step(*chunk, state=state)
        pieces.append(y)
    return torch.cat(pieces)[None], state[None]


def delta_token(**t: Tensor) -> tuple[Tensor, ...]:
    state, v = t["initial_state"][0], t["v"][0, 0]
    q, k = (_unit(t[name][0, 0].float(), len(v)) for name in "qk")
    state.mul_(t["g"].exp().view(-1, 1, 1))
    u = (v - _times(state.mT, k)).mul_(t["beta"].view(-1, 1))
    state.addcmul_(k[:, :, None], u[:, None])
    y = _times(state.mT, q).mul_(q.shape[-1] ** -0.5)
    return y.to(v.dtype)[None, None], t["initial_state"]
