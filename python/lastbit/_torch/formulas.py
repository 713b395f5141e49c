"""The operations as plain PyTorch, without their roundings, for autograd to differentiate.

Each takes the catalog's arguments, with options at their defaults and `cu_seqlens` as a list, and
returns results by name.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace as Arguments

import torch
import torch.nn.functional as F
from torch import Tensor

Results = dict[str, Tensor]

# By the part of a function's name before its flavour.
FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": torch.relu,
    "ex2": torch.exp2,
    "rcp": torch.reciprocal,
    "rsqrt": torch.rsqrt,
    "exp": torch.exp,
    "log": torch.log,
    "sin": torch.sin,
    "cos": torch.cos,
    "sigmoid": torch.sigmoid,
    "silu": F.silu,
}


def elementwise(a: Arguments) -> Results:
    if a.function == "div_full":
        return {"y": a.x / a.divisor}
    return {"y": FUNCTIONS[a.function.partition("_")[0]](a.x)}


def swiglu(a: Arguments) -> Results:
    gate, value = (a.gate, a.value) if a.x is None else a.x.tensor_split(2, dim=-1)
    return {"y": F.silu(gate) * value}


def residual(a: Arguments) -> Results:
    return {"y": a.branch * a.scale + a.residual}


def _rotate_halves(x: Tensor, cos: Tensor | None, sin: Tensor | None) -> Tensor:
    if cos is None or sin is None:
        return x
    turned, rest = x.tensor_split([cos.shape[-1]], dim=-1)
    low, high = turned.tensor_split(2, dim=-1)
    return torch.cat([turned * cos + torch.cat([-high, low], dim=-1) * sin, rest], dim=-1)


def cast_rope(a: Arguments) -> Results:
    return {"y": _rotate_halves(a.x, a.cos, a.sin)}


def rms_rope(a: Arguments) -> Results:
    return {
        name: _rotate_halves(x * (x.square().mean(-1, keepdim=True) + a.eps).rsqrt(), a.cos, a.sin)
        for name, x in (("q", a.q), ("k", a.k))
        if x is not None
    }


def silu_pad_frames(a: Arguments) -> Results:
    frames = F.silu(a.x[:, :, 0])
    if a.padding > 0:
        frames = F.pad(frames, (a.padding,) * 4, mode="reflect")
    video = frames.unflatten(0, (a.batch, a.frames)).transpose(1, 2)
    return {"y": F.pad(video, (0, 0, 0, 0, a.front, 0))}


def gdn_gating(a: Arguments) -> Results:
    soft = F.softplus(a.a + a.dt_bias, a.beta, a.threshold)
    return {"g": -a.A_log.exp() * soft, "beta_out": a.b.sigmoid()}


def by_sequence(
    cu_seqlens: list[int] | None, tensors: Sequence[Tensor], axis: int, states: Sequence[Tensor]
) -> Iterator[tuple[Sequence[Tensor], Sequence[Tensor]]]:
    """For each group of sequences of one length: its tokens along `axis`, and its rows of states.

    They are cut with `split`. The gradient of each slice would have the size of the whole.
    """
    if cu_seqlens is None or len(cu_seqlens) == 1:
        yield tensors, states
        return
    lengths = [end - begin for begin, end in itertools.pairwise(cu_seqlens)]
    pieces = [x.split(lengths, axis) for x in tensors] + [state.split(1) for state in states]
    for parts in zip(*pieces, strict=True):
        yield parts[: len(tensors)], parts[len(tensors) :]


def without_padding(x: Tensor, padding: Tensor | None) -> Tensor:
    """Zeros where the first axes are padding, so that a NaN there reaches no gradient."""
    if padding is None:
        return x
    return x.masked_fill(padding.view(*padding.shape, *[1] * (x.ndim - padding.ndim)), 0)


def read_slots(pool: Tensor, indices: Tensor | None) -> Tensor:
    if indices is None:
        return pool
    if len(pool) == 0:
        return pool.new_zeros(len(indices), *pool.shape[1:])
    return without_padding(pool[indices.clamp(min=0)], indices < 0)


def write_slots(pool: Tensor, indices: Tensor | None, rows: Tensor) -> Tensor:
    if indices is None:
        return rows
    # Padding goes to a spare slot, which is then dropped.
    spare = torch.cat([pool, pool.new_zeros(1, *pool.shape[1:])])
    return spare.index_put((torch.where(indices < 0, len(pool), indices),), rows)[:-1]


def convolve(
    x: Tensor, history: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None
) -> tuple[Tensor, Tensor]:
    """`x[B, D, T]` after `history[B, D, S]`, with `weight[D, W]`. Gives (y, state)."""
    tokens, kept, width = x.shape[-1], history.shape[-1], weight.shape[-1]
    joined = torch.cat([history, x], dim=-1)
    z = joined[..., kept:] * weight[:, -1:]
    for age in range(1, width):
        z = z.addcmul(joined[..., kept - age : kept - age + tokens], weight[:, -1 - age, None])
    if bias is not None:
        z = z + bias[:, None]
    return FUNCTIONS[activation or "identity"](z), joined[..., tokens:]


def causal_conv1d_states(a: Arguments) -> Results:
    count = len(a.x) if a.cu_seqlens is None else len(a.cu_seqlens) - 1
    initial = a.initial_state
    if initial is None:
        initial = a.x.new_zeros(count, a.x.shape[-1], a.state_len)
    if count == 0:
        return {"final_state": initial}
    states = [
        torch.cat([state, x], dim=-1)[..., x.shape[-1] :]
        for (x,), (state,) in by_sequence(a.cu_seqlens, [a.x.mT], -1, [initial])
    ]
    return {"final_state": torch.cat(states)}


def _rolled(ring: Tensor, shift: Tensor) -> Tensor:
    length = ring.shape[-1]
    positions = (shift[:, None] + torch.arange(length, device=ring.device)) % max(length, 1)
    return ring.gather(-1, positions[:, None].expand_as(ring))


def causal_conv1d_update(a: Arguments) -> Results:
    padding = None if a.state_indices is None else a.state_indices < 0
    history = read_slots(a.state, a.state_indices)
    if a.cache_seqlens is not None:
        history = _rolled(history, a.cache_seqlens)
    y, state = convolve(without_padding(a.x, padding).mT, history, a.weight.T, a.bias, a.activation)
    if a.cache_seqlens is not None:
        state = _rolled(state, -(a.cache_seqlens.long() + a.x.shape[1]))
    y = y.mT if a.residual is None else y.mT + a.residual
    return {"y": without_padding(y, padding), "state": write_slots(a.state, a.state_indices, state)}
