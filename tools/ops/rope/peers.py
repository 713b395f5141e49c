import torch
from torch import Tensor

from ..peer import Peer


def halves(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    (u, v), cos, sin = x.chunk(2, -1), cos[:, :, None], sin[:, :, None]
    turned = [(u * cos).addcmul_(v, sin, value=-1), (v * cos).addcmul_(u, sin)]
    return torch.cat(turned, -1).to(x.dtype)


def neighbours(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * torch.complex(cos, sin)[:, :, None]).flatten(-2).to(x.dtype)


ROPE = Peer(
    [halves],
    variants={"interleaved": Peer([neighbours], arguments=lambda t: dict(t, interleaved=True))},
)
