"""The layer `mamba_ssm.ops.triton.layernorm_gated.RMSNorm`."""

from typing import Any

import torch
from torch import Tensor, nn

from lastbit.compat._mamba_norm import rmsnorm_fn


class RMSNorm(nn.Module):
    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        group_size: int | None = None,
        norm_before_gate: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.eps, self.group_size, self.norm_before_gate = eps, group_size, norm_before_gate
        self.weight = nn.Parameter(torch.ones(hidden_size, device=device, dtype=dtype))
        self.bias = None

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)

    def forward(self, x: Tensor, z: Tensor | None = None) -> Tensor:
        options = (self.eps, self.group_size, self.norm_before_gate)
        return rmsnorm_fn(x, self.weight, self.bias, z, *options)
