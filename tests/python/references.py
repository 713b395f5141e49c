"""The operations token by token, as the manual states them, for float64 autograd."""

import math

import torch
import torch.nn.functional as F

ACTIVATIONS = {None: lambda z: z, "identity": lambda z: z, "relu": F.relu, "silu": F.silu}


def convolve(x, weight, bias=None, state=None, activation=None):
    """`x[B, D, T]` and `weight[D, W]`. Gives (y, state)."""
    channels, width = weight.shape
    joined = F.pad(x, (width - 1, 0)) if state is None else torch.cat([state, x], dim=-1)
    z = F.conv1d(joined, weight[:, None], bias, groups=channels)[..., -x.shape[-1] :]
    return ACTIVATIONS[activation](z), joined[..., x.shape[-1] :]


def rotate(x, cos, sin):
    half = cos.shape[-1] // 2
    low, high, rest = x[..., :half], x[..., half : 2 * half], x[..., 2 * half :]
    first = low * cos[..., :half] - high * sin[..., :half]
    return torch.cat([first, high * cos[..., half:] + low * sin[..., half:], rest], dim=-1)


def gated_delta_rule(q, k, v, g, beta, state):
    group = v.shape[2] // q.shape[2]
    q, k = (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    q, k = (x.repeat_interleave(group, dim=2) for x in (q * q.shape[-1] ** -0.5, k))
    outputs = []
    for t in range(v.shape[1]):
        state = state * g[:, t].reshape(*state.shape[:2], -1, 1).exp()
        u = beta[:, t, :, None] * (v[:, t] - (state * k[:, t, :, :, None]).sum(-2))
        state = state + k[:, t, :, :, None] * u[:, :, None]
        outputs.append((state * q[:, t, :, :, None]).sum(-2))
    return torch.stack(outputs, dim=1), state


def selective_scan(x, dt, A, B, C, D, z, dt_bias, state):
    """Mamba-1's shapes, with softplus."""
    outputs = []
    for t in range(x.shape[1]):
        step = F.softplus(dt[:, t] + dt_bias)[..., None]
        state = state * (step * A).exp() + step * x[:, t, :, None] * B[:, t, None]
        outputs.append(((state * C[:, t, None]).sum(-1) + D * x[:, t]) * F.silu(z[:, t]))
    return torch.stack(outputs, dim=1), state


def mamba2_scan(x, dt, A_log, B, C, D, state, dt_limit=(0.3, 1.5)):
    B, C = (keys.repeat_interleave(x.shape[2] // keys.shape[2], dim=2) for keys in (B, C))
    outputs = []
    for t in range(x.shape[1]):
        step = F.softplus(dt[:, t]).clamp(*dt_limit)[..., None, None]
        decay = (step * -A_log.exp()[:, None, None]).exp()
        state = state * decay + step * x[:, t, :, :, None] * B[:, t, :, None]
        outputs.append((state * C[:, t, :, None]).sum(-1) + D[:, None] * x[:, t])
    return torch.stack(outputs, dim=1), state


def mamba3(Q, K, V, ADT, DT, Trap, Q_bias, K_bias, Angles, D, Z, theta, S, k, v, wrapped=False):
    """In the trapezoid form: each step weighs the last token's term and its own."""

    def turned(x):
        pairs = theta.shape[-1]
        z = torch.complex(x[..., 0 : 2 * pairs : 2], x[..., 1 : 2 * pairs : 2]) * (1j * theta).exp()
        return torch.cat([torch.view_as_real(z).flatten(-2), x[..., 2 * pairs :]], dim=-1)

    group = V.shape[2] // Q.shape[2]
    outputs = []
    for t in range(V.shape[1]):
        dt, share = DT[..., t, None, None], Trap[..., t, None, None].sigmoid()
        theta = theta + (Angles[:, t].tanh() * math.pi if wrapped else Angles[:, t]) * dt[..., 0]
        S = (S + dt * (1 - share) * v[..., None] * k[:, :, None]) * ADT[..., t, None, None].exp()
        q = turned(Q[:, t].repeat_interleave(group, dim=1) + Q_bias)
        k, v = turned(K[:, t].repeat_interleave(group, dim=1) + K_bias), V[:, t]
        S = S + dt * share * v[..., None] * k[:, :, None]
        outputs.append(((S * q[:, :, None]).sum(-1) + D[:, None] * v) * F.silu(Z[:, t]))
    return torch.stack(outputs, dim=1), theta % (2 * math.pi) if wrapped else theta, S, k, v
