import torch
from torch import Tensor

FIRST_POSITION = 1000  # As in tools/bench/values.hpp.


def rotate_in_place(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    rotary = cos.shape[-1]
    half = rotary // 2
    turned = torch.cat((-x[..., half:rotary], x[..., :half]), -1)
    x[..., :rotary].mul_(cos).addcmul_(turned, sin)
    return x


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = cos.shape[-1] // 2
    low, high, rest = x.tensor_split((half, 2 * half), -1)
    new_low = torch.addcmul(low * cos[..., :half], high, sin[..., :half], value=-1)
    new_high = torch.addcmul(high * cos[..., half:], low, sin[..., half:])
    return torch.cat((new_low, new_high, rest), -1)


def positions(cos: Tensor) -> Tensor:
    """Those that the benchmark's tables were made for. ggml computes the angles itself."""
    return torch.arange(cos.shape[1], dtype=torch.int32) + FIRST_POSITION
