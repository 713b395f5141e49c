import torch
from torch import Tensor

from ..peer import Ggml, Peer
from ..rotary_peers import positions, rotate, rotate_in_place


def cast_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return rotate(x, cos, sin).bfloat16()


def cast_rope_in_place(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return rotate_in_place(x.to(torch.bfloat16, copy=True), cos.bfloat16(), sin.bfloat16())


CAST_ROPE = Peer(
    [cast_rope, cast_rope_in_place],
    arguments=lambda t: {"q": t["x"], "rotary": (t["cos"], t["sin"])},
    ggml=lambda t: Ggml([t["x"], positions(t["cos"])]),
    ggml_dtypes=("f16", "f32"),
)
