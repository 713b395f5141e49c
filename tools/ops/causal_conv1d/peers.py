from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..peer import ALL_DTYPES, Ggml, Node, Onnx, Peer, Tensors


def _as_image(x: Tensor) -> Tensor:
    """[B, D, 1, T], which is channels-last if x is stored as [B, T, D]."""
    return x.unsqueeze(1).permute(0, 3, 1, 2)


def _from_image(x: Tensor) -> Tensor:
    return x.squeeze(2).transpose(1, 2)


def conv(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    taps, channels = weight.shape
    kernel = weight.t()[:, None, None]
    z = functional.conv2d(_as_image(x), kernel, bias, padding=(0, taps - 1), groups=channels)
    return _from_image(functional.silu(z, inplace=True))[:, : x.shape[1]]


def before_activation(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    z = torch.addcmul(bias, x, weight[-1], out=torch.empty_like(x))
    for age in range(1, len(weight)):
        z[:, age:].addcmul_(x[:, :-age], weight[-1 - age])
    return z


def conv_by_shifts_in_place(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.silu(before_activation(x, weight, bias), inplace=True)


def _delayed(x: Tensor, tokens: int) -> Tensor:
    """Shifts along time, with zeros; inductor fuses it as a masked load. Keeps the layout."""
    if x.stride(1) == 1:
        return functional.pad(x.transpose(1, 2), (tokens, -tokens)).transpose(1, 2)
    return functional.pad(x, (0, 0, tokens, -tokens))


def conv_by_shifts(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    z = x * weight[-1] + bias
    for age in range(1, len(weight)):
        z = z + _delayed(x, age) * weight[-1 - age]
    return functional.silu(z)


def conv_backward(x: Tensor, weight: Tensor, dy: Tensor, z: Tensor) -> tuple[Tensor, ...]:
    taps, channels = weight.shape
    g = functional.pad(_as_image(torch.ops.aten.silu_backward(dy, z)), (0, taps - 1))
    dx, d_weight, d_bias = torch.ops.aten.convolution_backward(
        *(g, _as_image(x), weight.t()[:, None, None], [channels]),
        stride=[1, 1],
        padding=[0, taps - 1],
        dilation=[1, 1],
        transposed=False,
        output_padding=[0, 0],
        groups=channels,
        output_mask=[True] * 3,
    )
    return _from_image(dx), d_weight[:, 0, 0].t(), d_bias


def conv_backward_by_shifts_in_place(
    x: Tensor, weight: Tensor, dy: Tensor, z: Tensor
) -> tuple[Tensor, ...]:
    g = torch.ops.aten.silu_backward(dy, z)
    dx = g * weight[-1]
    sums = [(g * x).sum((0, 1))]
    for age in range(1, len(weight)):
        dx[:, :-age].addcmul_(g[:, age:], weight[-1 - age])
        sums.append((g[:, age:] * x[:, :-age]).sum((0, 1)))
    return dx, torch.stack(sums[::-1]), g.sum((0, 1))


def conv_backward_by_shifts(x: Tensor, weight: Tensor, dy: Tensor, z: Tensor) -> tuple[Tensor, ...]:
    g = torch.ops.aten.silu_backward(dy, z)
    dx = g * weight[-1]
    for age in range(1, len(weight)):
        dx = dx + _delayed(g, -age) * weight[-1 - age]
    sums = [(g * _delayed(x, age)).sum((0, 1)) for age in reversed(range(len(weight)))]
    return dx, torch.stack(sums), g.sum((0, 1))


def conv_update(x: Tensor, weight: Tensor, bias: Tensor, state: Tensor) -> tuple[Tensor, ...]:
    window = torch.cat((state[..., 1:], x.transpose(1, 2)), -1)
    z = bias
    for tap, row in zip(window.unbind(-1), weight, strict=True):
        z = torch.addcmul(z, tap, row)
    return functional.silu(z)[:, None], window


def conv_update_by_roll(
    x: Tensor, weight: Tensor, bias: Tensor, state: Tensor
) -> tuple[Tensor, ...]:
    """Moves the whole state by one element, then mends the newest column."""
    window = state.flatten().roll(-1).view_as(state)
    window[..., -1] = x[:, 0]
    products = window * weight.t()
    z = products[..., 0] + bias
    for tap in range(1, len(weight)):
        z += products[..., tap]
    return functional.silu(z)[:, None], window


def _for_ggml(t: Tensors) -> Ggml:
    if "state" in t:
        return Ggml([t["x"].mT, t["weight"].t(), t["bias"], t["state"][..., 1:].contiguous()])
    padded = functional.pad(t["x"].mT, (len(t["weight"]) - 1, 0)).contiguous()
    return Ggml([padded, t["weight"].t().contiguous(), t["bias"]])


def _onnx_form(t: Tensors, op: str, x: Tensor, past: Tensor, **attributes: int) -> Onnx:
    """Takes x and the past in the kernel's layout."""
    constants = {"weight": t["weight"].t()[:, None]}
    if op.startswith("Varlen"):
        batch, tokens, _ = t["x"].shape
        constants["offsets"] = torch.arange(batch + 1, dtype=torch.int32) * tokens
    constants["bias"] = t["bias"]
    outputs = {"y": x, "present": past}
    names = ["x", *constants, "past"]
    node = Node(f"com.microsoft.{op}", names, [*outputs], activation="silu", **attributes)
    return Onnx([node], {"x": x, "past": past}, outputs, constants)


def _for_onnx(t: Tensors) -> list[Onnx]:
    """The kernel for packed sequences has every dtype, and the other both layouts in float32."""
    x, taps = t["x"], len(t["weight"])
    past = (
        t["state"][..., 1:].clone() if "state" in t else x.new_zeros(len(x), x.shape[2], taps - 1)
    )

    def results(y: Tensor, present: Tensor) -> list[Tensor]:
        """lastbit's state keeps one token more."""
        return [y, torch.cat((past[..., :1], present), -1)] if "state" in t else [y]

    packed = _onnx_form(t, "VarlenCausalConvWithState", x.flatten(0, 1), past)
    packed.results = lambda got: results(got[0], got[1])
    if x.dtype != torch.float32:
        return [packed]
    channels_first = _onnx_form(t, "CausalConvWithState", x.mT, past)
    channels_first.results = lambda got: results(got[0].mT, got[1])
    channels_last = _onnx_form(t, "CausalConvWithState", x, past.mT, channels_last=1)
    channels_last.results = lambda got: results(got[0], got[1].mT)
    return [packed, channels_first, channels_last]


def _with_silu(t: Tensors) -> dict[str, Any]:
    return {**t, "activation": "silu"}


CAUSAL_CONV1D = Peer(
    [conv, conv_by_shifts_in_place],
    conv_by_shifts,
    arguments=_with_silu,
    ggml=_for_ggml,
    ggml_dtypes=("f32",),
    onnx=_for_onnx,
    onnx_dtypes=ALL_DTYPES,
)
CAUSAL_CONV1D_UPDATE = replace(
    CAUSAL_CONV1D, eager=[conv_update, conv_update_by_roll], compiled=None, outputs=("y", "state")
)
CAUSAL_CONV1D_BACKWARD = Peer(
    [conv_backward, conv_backward_by_shifts_in_place],
    conv_backward_by_shifts,
    # Autograd keeps z from the forward pass, where lastbit recomputes it.
    given=lambda t: t | {"z": before_activation(t["x"], t["weight"], t["bias"])},
    arguments=_with_silu,
)
