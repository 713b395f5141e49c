import torch
from torch import Tensor

from .peer import Node, Tensors

FIRST_POSITION = 1000  # As in tools/bench/problem.hpp.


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


def by_token(x: Tensor) -> Tensor:
    """[B, T, H, D] as ONNX's [B, H, T, D] without a transpose: each token is a sequence."""
    return x.flatten(0, 1)[:, :, None]


def rotary_node(x: str, y: str, pairs: int, interleaved: bool = False) -> Node:
    inputs = [x, "cos", "sin", "positions"]
    return Node(
        "RotaryEmbedding", inputs, [y], rotary_embedding_dim=2 * pairs, interleaved=interleaved
    )


def rotary_tables(x: Tensor, cos: Tensor, sin: Tensor, pairs: int) -> Tensors:
    """What `rotary_node` reads beside `by_token(x)`."""
    batch, tokens = x.shape[:2]
    cos, sin = (table.reshape(tokens, -1)[:, :pairs].to(x.dtype) for table in (cos, sin))
    return {"cos": cos, "sin": sin, "positions": torch.arange(tokens).repeat(batch)[:, None]}
