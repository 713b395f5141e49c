from torch import Tensor

from ..peer import Node, Onnx, Peer, Tensors


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def _for_onnx(t: Tensors) -> list[Onnx]:
    return [Onnx([Node("Softmax", ["x"], ["y"])], t, {"y": t["x"]})]


SOFTMAX = Peer(
    [softmax], worth_compiling=False, ggml_dtypes=("f32",), onnx=_for_onnx, onnx_dtypes=("f32",)
)
