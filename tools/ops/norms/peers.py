from torch import Tensor
from torch.nn import functional

from ..peer import Peer

EPSILON = 1e-6


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, EPSILON)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias, EPSILON)


RMS_NORM = Peer([rms_norm], arguments=lambda t: dict(t, eps=EPSILON))
LAYER_NORM = Peer([layer_norm], arguments=lambda t: dict(t, eps=EPSILON))
