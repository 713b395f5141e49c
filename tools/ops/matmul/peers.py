from dataclasses import replace

from torch import Tensor
from torch.nn import functional

from ..peer import ALL_DTYPES, Ggml, Node, Onnx, Peer, Tensors


def linear(a: Tensor, weights: Tensor) -> Tensor:
    return functional.linear(a, weights)


def linear_in_float32(a: Tensor, weights: Tensor) -> Tensor:
    """Faster with many rows, where the processor has no products of the 16-bit dtype."""
    return functional.linear(a.float(), weights.float()).to(a.dtype)


def _as_layer(t: Tensors) -> Tensors:
    """Without the batch of one, with which PyTorch misses its kernel for a single row."""
    return {"a": t["a"][0], "weights": t["b"][0].mT}


def _for_onnx(t: Tensors) -> list[Onnx]:
    """Gemm is MatMul's kernel, and takes the weights as stored. It repacks only constants."""
    a, weights = _as_layer(t).values()
    nodes = [Node("Gemm", ["a", "weights"], ["y"], transB=1)]
    return [
        Onnx(nodes, {"a": a} | inputs, {"y": a.new_empty(len(a), len(weights))}, constants)
        for inputs, constants in (({"weights": weights}, {}), ({}, {"weights": weights}))
    ]


_DEFAULT_ORDER = Peer(
    [linear, linear_in_float32],
    worth_compiling=False,
    given=_as_layer,
    ggml=lambda t: Ggml([t["b"].mT, t["a"]]),
    ggml_dtypes=ALL_DTYPES,
    onnx=_for_onnx,
    onnx_dtypes=("f32",),
)
_PORTABLE = replace(_DEFAULT_ORDER, arguments=lambda t: dict(t, order="portable"))
MATMUL = replace(_DEFAULT_ORDER, variants={"portable": _PORTABLE, "one row portable": _PORTABLE})
