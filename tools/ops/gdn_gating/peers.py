from torch import Tensor
from torch.nn import functional

from ..peer import ALL_DTYPES, Ggml, Node, Onnx, Peer, Tensors


def gdn_gating(a: Tensor, b: Tensor, A_log: Tensor, dt_bias: Tensor) -> tuple[Tensor, ...]:
    return functional.softplus(a + dt_bias.float()).mul_(-A_log.exp()), b.sigmoid()


def _for_onnx(t: Tensors) -> list[Onnx]:
    node = Node("com.microsoft.LinearAttentionGate", ["a", "dt_bias", "rate", "b"], ["g", "beta"])
    inputs = {name: t[name][None] for name in "ab"}
    outputs = {name: inputs["a"] for name in node.outputs}
    constants = {"dt_bias": t["dt_bias"].float(), "rate": -t["A_log"].exp()}
    return [Onnx([node], inputs, outputs, constants)]


GDN_GATING = Peer(
    [gdn_gating],
    ggml=lambda t: Ggml([t["a"], t["b"], -t["A_log"].exp(), t["dt_bias"]]),
    ggml_dtypes=("f32",),
    onnx=_for_onnx,
    onnx_dtypes=ALL_DTYPES,
)
