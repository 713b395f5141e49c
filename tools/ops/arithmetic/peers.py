import torch
from torch import Tensor

from ..peer import Peer


def fma(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return torch.addcmul(c, a, b)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    return base**exponent


FMA = Peer([fma])
POWER = Peer([power])
