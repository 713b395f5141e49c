"""Calls that PyTorch takes apart in a way that depends on the device, so they are caught whole."""

import types
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

aten = torch.ops.aten


def _spellings(names: str) -> dict[Any, Any]:
    """Each way to call these operators, with the operator."""
    packets = {name: getattr(aten, name) for name in names.split()}
    return {
        function: packet
        for name, packet in packets.items()
        for function in (
            getattr(F, name, packet),
            getattr(torch, name, packet),
            packet,
            *[getattr(packet, overload) for overload in packet.overloads()],
        )
    }


REPLACED = _spellings("linear rms_norm scaled_dot_product_attention")
_REASONS = {
    "gru gru_cell lstm lstm_cell rnn_relu rnn_tanh": "the stock GPU fuses it",
    "native_batch_norm _native_batch_norm_legit": "each device returns other statistics",
}
DEVICE_DEPENDENT = {
    function: f"{packet}: {reason}"
    for names, reason in _REASONS.items()
    for function, packet in _spellings(names).items()
}
"""With the report's line."""


def _without_handover(function: Any) -> Callable[..., Any]:
    """A copy that runs its body even under a mode, so that the mode sees the calls within it."""
    names = function.__globals__ | {"has_torch_function": lambda _: False}
    return types.FunctionType(function.__code__, names, argdefs=function.__defaults__)


multi_head_attention = _without_handover(F.multi_head_attention_forward)


def without_products(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """For recording `linear`'s graph: a product's gradient does not depend on its result."""
    if operator in (aten.mm.default, aten.bmm.default, aten.addmm.default):
        return args[-1].new_empty(*args[-2].shape[:-1], args[-1].shape[-1])
    return operator(*args, **kwargs)
