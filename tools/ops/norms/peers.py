from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from ..peer import ALL_DTYPES, Node, Onnx, Peer, Tensors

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


def _with_weights(node: Node, t: Tensors) -> list[Onnx]:
    weights = {name: t[name] for name in node.inputs[1:]}
    return [Onnx([node], {"x": t["x"]}, {"y": t["x"]}, weights)]


RMS_NORM = Peer(
    [rms_norm, rms_norm_by_norm],
    arguments=lambda t: dict(t, eps=EPSILON),
    ggml_dtypes=("f32",),
    onnx=partial(_with_weights, rms_norm_node("x", "y")),
    onnx_dtypes=ALL_DTYPES,
)
LAYER_NORM = Peer(
    [layer_norm],
    worth_compiling=False,
    arguments=lambda t: dict(t, eps=EPSILON),
    ggml_dtypes=("f32",),
    onnx=partial(
        _with_weights, Node("LayerNormalization", ["x", "weight", "bias"], ["y"], epsilon=EPSILON)
    ),
    onnx_dtypes=ALL_DTYPES,
)
