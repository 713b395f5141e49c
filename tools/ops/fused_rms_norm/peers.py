from dataclasses import replace

from torch import Tensor
from torch.nn import functional

from ..norms.peers import EPSILON, RMS_NORM, rms_norm, rms_norm_by_norm
from ..peer import Ggml, Node, one_node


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


_SKIP = "com.microsoft.SkipSimplifiedLayerNormalization"
_RESIDUAL_NODE = Node(_SKIP, ["x", "residual", "weight"], ["y", "", "", "summed"], epsilon=EPSILON)
_GATED_NODE = Node("com.microsoft.GatedRMSNorm", ["x", "weight", "gate"], ["y"], epsilon=EPSILON)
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
            onnx=one_node(_RESIDUAL_NODE, ["weight"]),
        ),
        "gated": replace(
            _PLAIN,
            eager=[gated, gated_by_norm],
            ggml=lambda t: Ggml([t["x"], t["weight"], t["gate"]], graph="gated_rms_norm"),
            onnx=one_node(_GATED_NODE, ["weight"]),
        ),
    },
)
