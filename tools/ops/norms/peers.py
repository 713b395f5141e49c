from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from ..peer import ALL_DTYPES, Node, Peer, one_node

EPSILON = 1e-6


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, EPSILON)


def normalised(x: Tensor) -> Tensor:
    """Eager `rms_norm` makes several passes in float32; `vector_norm` makes one."""
    norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return x * norm.square_().div_(x.shape[-1]).add_(EPSILON).rsqrt_()


def rms_norm_by_norm(x: Tensor, weight: Tensor) -> Tensor:
    return normalised(x).mul_(weight)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias, EPSILON)


def rms_norm_node(x: str, y: str) -> Node:
    """Unlike the standard's RMSNormalization, this name has a kernel for bf16 too."""
    return Node("SimplifiedLayerNormalization", [x, "weight"], [y], epsilon=EPSILON)


RMS_NORM = Peer(
    [rms_norm, rms_norm_by_norm],
    arguments=lambda t: dict(t, eps=EPSILON),
    ggml_dtypes=("f32",),
    onnx=one_node(rms_norm_node("x", "y"), ["weight"]),
    onnx_dtypes=ALL_DTYPES,
)
_LAYER_NODE = Node("LayerNormalization", ["x", "weight", "bias"], ["y"], epsilon=EPSILON)
LAYER_NORM = replace(
    RMS_NORM,
    eager=[layer_norm],
    worth_compiling=False,
    onnx=one_node(_LAYER_NODE, ["weight", "bias"]),
)


def group_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y = torch.group_norm(x.flatten(1, 2), x.shape[1], weight.flatten(), bias.flatten())
    return y.view_as(x)


GROUP_NORM = Peer(
    [group_norm],
    worth_compiling=False,
    arguments=lambda t: (
        {"x": t["x"].flatten(1, 2), "groups": t["x"].shape[1]}
        | {name: t[name].flatten() for name in ("weight", "bias")}
    ),
)
