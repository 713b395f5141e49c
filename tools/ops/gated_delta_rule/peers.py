from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..peer import ALL_DTYPES, Ggml, Node, Onnx, Peer, Tensors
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


def _first_state(t: Tensors) -> Tensor:
    batch, _, heads, width = t["v"].shape
    return t.get("initial_state", torch.zeros(batch, heads, t["k"].shape[-1], width))


def _for_ggml(t: Tensors) -> Ggml:
    """ggml's value head j reads key head j mod H, and its state is [V, K]."""
    key_heads = t["k"].shape[2]
    heads = t["v"].shape[2]
    order = torch.arange(heads).view(key_heads, -1).t().flatten()
    back = order.argsort()
    state = _first_state(t)[:, order].mT.contiguous()
    log_decay = t["gk"] if "gk" in t else t["g"][..., None]
    by_value_head = [x[:, :, order] for x in (t["v"], log_decay, t["beta"][..., None])]

    def results(outputs: list[Tensor]) -> list[Tensor]:
        y, final = outputs[0].flatten().tensor_split((t["v"].numel(),))
        return [y.view_as(t["v"])[:, :, back], final.view_as(state)[:, back].mT]

    return Ggml([t["q"], t["k"], *by_value_head, state], results)


def _onnx_inputs(t: Tensors) -> Tensors:
    gates = {"g": t["gk" if "gk" in t else "g"], "beta": t["beta"].float()}
    return {name: t[name] for name in "qkv"} | gates


def _gated_delta_net(t: Tensors) -> Onnx:
    """Its state is [V, K]."""
    inputs = _onnx_inputs(t) | {"state": _first_state(t).mT}
    outputs = {"y": t["v"], "final": inputs["state"]}
    names = ["q", "k", "v", "", "g", "beta", "state"]
    node = Node("com.microsoft.GatedDeltaNet", names, [*outputs], qk_l2_norm=1)
    return Onnx([node], inputs, outputs, results=lambda got: [got[0], got[1].mT])


def _linear_attention(t: Tensors) -> Onnx:
    """It takes only float32, with heads packed into the last axis, and does not normalise."""
    inputs = _onnx_inputs(t) | {"state": _first_state(t)}
    inputs |= {name: inputs[name].flatten(2) for name in "vg"}
    # ONNX Runtime removes the casts from float32 to float32.
    nodes = [Node("Cast", [name], [f"wide_{name}"], to=torch.float32) for name in "qkv"]
    for name in "qk":
        nodes.append(Node("LpNormalization", [f"wide_{name}"], [f"unit_{name}"]))
        nodes.append(Node("Reshape", [f"unit_{name}", "packed"], [f"packed_{name}"]))
    names = ["packed_q", "packed_k", "wide_v", "state", "g", "beta"]
    heads = {"q_num_heads": t["q"].shape[2], "kv_num_heads": t["v"].shape[2]}
    nodes.append(Node("com.microsoft.LinearAttention", names, ["wide_y", "final"], **heads))
    nodes.append(Node("Cast", ["wide_y"], ["y"], to=t["v"].dtype))
    outputs = {"y": inputs["v"], "final": inputs["state"]}
    return Onnx(nodes, inputs, outputs, {"packed": torch.tensor([0, 0, -1])})


def _arguments(t: Tensors) -> dict[str, Any]:
    named = {name.replace("gk", "g"): x for name, x in t.items()}
    return dict(named, l2norm=True, final_state=t.get("initial_state", True))


_DECAY_BY_HEAD = Peer(
    [delta_token],
    prefill=(delta_prefill, delta_chunk),
    arguments=_arguments,
    ggml=_for_ggml,
    ggml_dtypes=("f32",),
    onnx=lambda t: [_linear_attention(t), _gated_delta_net(t)],
    onnx_dtypes=ALL_DTYPES,
)
GATED_DELTA_RULE = replace(
    _DECAY_BY_HEAD, variants={"KDA": replace(_DECAY_BY_HEAD, prefill=(delta_prefill, kda_chunk))}
)
