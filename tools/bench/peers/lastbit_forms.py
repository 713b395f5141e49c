"""Each workload through the Python package, which allocates its outputs as PyTorch does."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

import lastbit

from .torch_forms import EPSILON, FRONT, PADDING

MAMBA3_STATE = ("angle_state", "ssm_state", "k_state", "v_state", "gamma_state")


def form(op: str, tensors: dict[str, Tensor], math: str) -> Callable[[], Any]:
    arguments: dict[str, Any] = dict(tensors)
    if math:
        arguments["math"] = math
    if op.startswith("causal_conv1d"):
        arguments["activation"] = "silu"
    if op == "cast_rope":
        return partial(lastbit.cast_rope, tensors["x"], (tensors["cos"], tensors["sin"]))
    if op == "rms_rope":
        rotary = tensors["cos"], tensors["sin"]
        return partial(lastbit.rms_rope_, tensors["q"], tensors["k"], rotary, EPSILON)
    if op == "silu_pad_frames":
        arguments.update(batch=1, frames=len(tensors["x"]), padding=PADDING, front=FRONT)
    if op == "mamba3_siso":
        state = tuple(arguments.pop(name) for name in MAMBA3_STATE if name in tensors)
        arguments.update(initial_state=state or None, final_state=state or True)
    if op == "gated_delta_rule":
        arguments.update(l2norm=True, final_state=tensors.get("initial_state", True))
    function = getattr(lastbit, op)
    return partial(function, **arguments)
