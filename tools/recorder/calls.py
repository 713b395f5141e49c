"""What is recorded: a function and its tensors, which can go to any device."""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@dataclasses.dataclass
class Call:
    function: Callable[..., Any]
    tensors: tuple[Tensor, ...]

    def on(self, device: str) -> Any:
        return self.function(*[x.to(device, copy=True) for x in self.tensors])


Calls = dict[str, Call]
Draw = Callable[..., Tensor]


def call(function: Callable[..., Any], *tensors: Tensor) -> Call:
    return Call(function, tensors)


def digest_of(results: Any) -> str:
    """Of the dtypes, shapes and bits. All NaNs count as one."""
    digest = hashlib.sha256()
    for x in tree_leaves(results):
        x = x.detach().cpu()
        digest.update(f"{x.dtype} {[*x.shape]}".encode())
        if x.is_floating_point():
            x = x.double().masked_fill(x.isnan(), torch.nan)
        digest.update(x.numpy().tobytes())
    return digest.hexdigest()[:12]
