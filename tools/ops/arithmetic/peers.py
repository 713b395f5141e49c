import torch
from torch import Tensor

from ..peer import ALL_DTYPES, Node, Peer, one_node


def binary(a: Tensor, b: Tensor) -> Tensor:
    return a + b


def fma(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return torch.addcmul(c, a, b)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    return base**exponent


BINARY = Peer(
    [binary],
    arguments=lambda t: t | {"binary_function": "add"},
    worth_compiling=False,
    onnx=one_node(Node("Add", ["a", "b"], ["y"])),
    onnx_dtypes=("f32",),
)
FMA = Peer([fma], worth_compiling=False, ggml_dtypes=ALL_DTYPES)
POWER = Peer(
    [power],
    worth_compiling=False,
    onnx=one_node(Node("Pow", ["base", "exponent"], ["y"])),
    onnx_dtypes=("f32",),
)
