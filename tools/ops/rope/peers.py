from functools import partial

import torch
from torch import Tensor

from ..peer import Onnx, Peer, Tensors
from ..rotary_peers import by_token, rotary_node, rotary_tables


def halves(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    (u, v), cos, sin = x.chunk(2, -1), cos[:, :, None], sin[:, :, None]
    turned = [(u * cos).addcmul_(v, sin, value=-1), (v * cos).addcmul_(u, sin)]
    return torch.cat([half.to(x.dtype) for half in turned], -1)


def halves_without_cat(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Also rounds the tables, since mixed dtypes cost eager PyTorch a copy of x."""
    y, cos, sin = torch.empty_like(x), cos[:, :, None].to(x.dtype), sin[:, :, None].to(x.dtype)
    (u, v), (new_u, new_v) = x.chunk(2, -1), y.chunk(2, -1)
    torch.mul(u, cos, out=new_u).addcmul_(v, sin, value=-1)
    torch.mul(v, cos, out=new_v).addcmul_(u, sin)
    return y


def neighbours(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * torch.complex(cos, sin)[:, :, None]).flatten(-2).to(x.dtype)


def neighbours_as_reals(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Inductor emits no code for complex numbers."""
    u, v, cos, sin = x[..., 0::2], x[..., 1::2], cos[:, :, None], sin[:, :, None]
    turned = (u * cos - v * sin).to(x.dtype), (v * cos + u * sin).to(x.dtype)
    return torch.stack(turned, -1).flatten(-2)


def _for_onnx(t: Tensors, interleaved: bool = False) -> list[Onnx]:
    x, pairs = by_token(t["x"]), t["cos"].shape[-1]
    inputs = {"x": x} | rotary_tables(t["x"], t["cos"], t["sin"], pairs)
    return [Onnx([rotary_node("x", "y", pairs, interleaved)], inputs, {"y": x})]


ROPE = Peer(
    [halves, halves_without_cat],
    onnx=_for_onnx,
    onnx_dtypes=("f16", "f32"),
    variants={
        "interleaved": Peer(
            [neighbours],
            neighbours_as_reals,
            arguments=lambda t: dict(t, interleaved=True),
            onnx=partial(_for_onnx, interleaved=True),
            onnx_dtypes=("f16", "f32"),
        )
    },
)
