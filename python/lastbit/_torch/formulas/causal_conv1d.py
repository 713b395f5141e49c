from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lastbit import _native
from lastbit._catalog import CATALOG
from lastbit._torch.formulas import (
    FUNCTIONS,
    Arguments,
    Results,
    Serving,
    by_sequence,
    read_slots,
    without_padding,
    write_slots,
)


def causal_conv1d(given: dict[str, Any], upstream: Results, needed: Sequence[str]) -> Results:
    """Not a formula: the gradients of the `needed` inputs, from the backward kernel."""
    backward = CATALOG["causal_conv1d_backward"]
    values: dict[str, Any] = {
        name: given.get(name) for name in (*backward.inputs, *backward.options)
    }
    serving = Serving(Arguments(**given), given["x"].shape[1])
    pool, d_pool = given["initial_state"], upstream.get("final_state")
    values.update(x=serving.live(given["x"]), dy=serving.live(upstream["y"]))
    if pool is not None:
        values["initial_state"] = serving.read(pool, pool)
    if d_pool is not None:
        values["d_final_state"] = read_slots(d_pool, serving.slots)
    choice = {n: _native.canonical("causal_conv1d", n, given[n]) for n in ("order", "activation")}
    if choice == {"order": "bias_first", "activation": "silu"}:
        # The kernel rounds SiLU's argument to x's dtype, as Triton does. The package that
        # bias_first stands for does not, and its users' tolerances for d_weight rely on that.
        for name in ("x", "dy", "residual"):
            values[name] = None if values[name] is None else values[name].float()
    sources = [name.removeprefix("d").removeprefix("_") for name in backward.outputs]
    wanted = [name for name in sources if name == "x" or name in needed]
    mask = sum(1 << sources.index(name) for name in wanted)
    results = torch.ops.lastbit.causal_conv1d_backward(*values.values(), mask)
    found = dict(zip(wanted, results, strict=True))
    if "initial_state" in found:
        found["initial_state"] = serving.write(d_pool, serving.resumed(found["initial_state"]))
    return {name: found[name].to(given[name].dtype) for name in needed}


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
