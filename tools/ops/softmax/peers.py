from torch import Tensor

from ..peer import Node, Peer, one_node


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


_ONNX = one_node(Node("Softmax", ["x"], ["y"]))
SOFTMAX = Peer(
    [softmax], worth_compiling=False, ggml_dtypes=("f32",), onnx=_ONNX, onnx_dtypes=("f32",)
)
