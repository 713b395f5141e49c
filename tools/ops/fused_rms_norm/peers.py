from typing import Any

from torch import Tensor
from torch.nn import functional

from ..norms.peers import rms_norm
from ..peer import Peer, Tensors


def after_residual(x: Tensor, weight: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    summed = x + residual
    return rms_norm(summed, weight), summed


def gated(x: Tensor, weight: Tensor, gate: Tensor) -> Tensor:
    return rms_norm(x, weight).mul_(functional.silu(gate))


def _arguments(t: Tensors) -> dict[str, Any]:
    return dict(t, round_before_weight=True)


FUSED_RMS_NORM = Peer(
    [rms_norm],
    arguments=_arguments,
    variants={
        "residual": Peer([after_residual], arguments=_arguments),
        "gated": Peer([gated], arguments=_arguments),
    },
)
