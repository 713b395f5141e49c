"""Puts a workload's tensors into the layouts that suit ggml, outside the timing.

ggml_graph.cpp builds the graphs. ggml computes its rotary angles itself, from the positions that
the workload's tables were made for.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from .torch_forms import FRONT

DTYPES = {
    "swiglu": ("f16", "f32"),
    "residual": ("bf16", "f16", "f32"),
    "cast_rope": ("f16", "f32"),
    "rms_rope": ("f32",),
    "silu_pad_frames": ("f32",),
    "gdn_gating": ("f32",),
    "causal_conv1d": ("f32",),
    "causal_conv1d_update": ("f32",),
    "gated_delta_rule": ("f32",),
}


@dataclass
class Form:
    inputs: list[Tensor]
    #: Turns the graph's outputs into lastbit's.
    results: Callable[[list[Tensor]], list[Tensor]] = list


def _silu_pad_frames(x: Tensor) -> Form:
    frames, channels, _, height, width = x.shape
    y = x.new_zeros(channels, FRONT + frames, height + 2, width + 2)
    body = y[:, FRONT:].transpose(0, 1)
    return Form([x[:, :, 0], body[:, :, 1:-1], body[:, :, :1], body[:, :, -1:]], lambda _: [y])


def _gated_delta_rule(t: dict[str, Tensor]) -> Form:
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

    return Form([t["q"], t["k"], *by_value_head, state], results)


def form(op: str, t: dict[str, Tensor], first_position: int) -> Form:
    if "cos" in t:
        positions = torch.arange(t["cos"].shape[1], dtype=torch.int32) + first_position
        if op == "cast_rope":
            return Form([t["x"], positions])
        # It works in place, so on a copy: packed, which is kinder to the caches than the views.
        return Form([t["q"].contiguous(), t["k"].contiguous(), positions])
    if op == "silu_pad_frames":
        return _silu_pad_frames(t["x"])
    if op == "gdn_gating":
        return Form([t["a"], t["b"], -t["A_log"].exp(), t["dt_bias"]])
    if op == "gated_delta_rule":
        return _gated_delta_rule(t)
    if op == "causal_conv1d":
        padded = functional.pad(t["x"].mT, (len(t["weight"]) - 1, 0)).contiguous()
        return Form([padded, t["weight"].t().contiguous(), t["bias"]])
    if op == "causal_conv1d_update":
        return Form([t["x"].mT, t["weight"].t(), t["bias"], t["state"][..., 1:].contiguous()])
    return Form(list(t.values()))
