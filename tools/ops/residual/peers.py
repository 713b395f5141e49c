import torch
from torch import Tensor

from ..peer import Peer


def residual(branch: Tensor, scale: Tensor, residual: Tensor) -> Tensor:
    return torch.addcmul(residual, branch, scale)


RESIDUAL = Peer(
    [residual], ggml_dtypes=("bf16", "f16", "f32"), variants={"f32 stream": Peer([residual])}
)
