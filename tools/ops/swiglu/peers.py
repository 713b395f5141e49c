from functools import partial

from torch import Tensor
from torch.nn import functional

from ..peer import Ggml, Node, Onnx, Peer, Tensors

LIMIT = 7


def swiglu(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return functional.silu(gate).mul_(value)


def limited(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return functional.silu(gate.clamp(max=LIMIT), inplace=True).mul_(value.clamp(-LIMIT, LIMIT))


def geglu(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return functional.gelu(gate, approximate="tanh").mul_(value)


def _for_onnx(activation: Node, t: Tensors) -> list[Onnx]:
    """ONNX Runtime has no SwiGLU for the CPU, and runs these two kernels in its place."""
    gate, value = t["x"].chunk(2, -1)
    nodes = [activation, Node("Mul", ["activated", "value"], ["y"])]
    return [Onnx(nodes, {"gate": gate, "value": value}, {"y": gate})]


SWIGLU = Peer(
    [swiglu],
    ggml_dtypes=("f16", "f32"),
    onnx=partial(_for_onnx, Node("com.microsoft.QuickGelu", ["gate"], ["activated"], alpha=1.0)),
    onnx_dtypes=("f32",),
    variants={
        "limit": Peer([limited], arguments=lambda t: dict(t, limit=LIMIT)),
        "gelu": Peer(
            [geglu],
            arguments=lambda t: dict(t, gate_function="gelu_tanh"),
            ggml=lambda t: Ggml([t["x"]], graph="geglu"),
            ggml_dtypes=("f16", "f32"),
            onnx=partial(_for_onnx, Node("com.microsoft.FastGelu", ["gate"], ["activated"])),
            onnx_dtypes=("f32",),
        ),
    },
)
