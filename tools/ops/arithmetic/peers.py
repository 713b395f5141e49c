import torch
from torch import Tensor

from ..peer import ALL_DTYPES, Node, Onnx, Peer, Tensors


def fma(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return torch.addcmul(c, a, b)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    return base**exponent


def _power_for_onnx(t: Tensors) -> list[Onnx]:
    return [Onnx([Node("Pow", ["base", "exponent"], ["y"])], t, {"y": t["base"]})]


FMA = Peer([fma], worth_compiling=False, ggml_dtypes=ALL_DTYPES)
POWER = Peer([power], worth_compiling=False, onnx=_power_for_onnx, onnx_dtypes=("f32",))
