from dataclasses import replace

from torch import Tensor
from torch.nn import functional

from ..norms.peers import EPSILON, RMS_NORM, rms_norm, rms_norm_by_norm
from ..peer import Ggml, Node, Onnx, Tensors


def after_residual(x: Tensor, weight: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    summed = x + residual
    return rms_norm(summed, weight), summed


def after_residual_by_norm(x: Tensor, weight: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    summed = x + residual
    return rms_norm_by_norm(summed, weight), summed


def gated(x: Tensor, weight: Tensor, gate: Tensor) -> Tensor:
    return rms_norm(x, weight).mul_(functional.silu(gate))


def gated_by_norm(x: Tensor, weight: Tensor, gate: Tensor) -> Tensor:
    return rms_norm_by_norm(x, weight).mul_(functional.silu(gate))


def _after_residual_for_onnx(t: Tensors) -> list[Onnx]:
    op = "com.microsoft.SkipSimplifiedLayerNormalization"
    node = Node(op, ["x", "residual", "weight"], ["y", "", "", "summed"], epsilon=EPSILON)
    outputs = {name: t["x"] for name in ("y", "summed")}
    inputs = {name: t[name] for name in ("x", "residual")}
    return [Onnx([node], inputs, outputs, {"weight": t["weight"]})]


def _gated_for_onnx(t: Tensors) -> list[Onnx]:
    node = Node("com.microsoft.GatedRMSNorm", ["x", "weight", "gate"], ["y"], epsilon=EPSILON)
    inputs = {name: t[name] for name in ("x", "gate")}
    return [Onnx([node], inputs, {"y": t["x"]}, {"weight": t["weight"]})]


_PLAIN = replace(
    RMS_NORM,
    arguments=lambda t: dict(t, round_before_weight=True),
    ggml=lambda t: Ggml([t["x"], t["weight"]], graph="rms_norm"),
)
FUSED_RMS_NORM = replace(
    _PLAIN,
    variants={
        "residual": replace(
            _PLAIN,
            eager=[after_residual, after_residual_by_norm],
            ggml=lambda t: Ggml([t["x"], t["weight"], t["residual"]], graph="residual_rms_norm"),
            onnx=_after_residual_for_onnx,
        ),
        "gated": replace(
            _PLAIN,
            eager=[gated, gated_by_norm],
            ggml=lambda t: Ggml([t["x"], t["weight"], t["gate"]], graph="gated_rms_norm"),
            onnx=_gated_for_onnx,
        ),
    },
)
