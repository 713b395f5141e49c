import torch
from torch import Tensor
from torch.nn import functional

from ..peer import Ggml, Peer
from ..rotary_peers import positions, rotate, rotate_in_place

EPSILON = 1e-6


def rms_rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    return tuple(
        rotate(functional.rms_norm(x, x.shape[-1:], eps=EPSILON), cos, sin) for x in (q, k)
    )


def rms_rope_by_norm(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    """Eager `rms_norm` makes several passes in float32; `vector_norm` makes one."""

    def normalised(x: Tensor) -> Tensor:
        norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        return x * norm.square_().div_(x.shape[-1]).add_(EPSILON).rsqrt_()

    return tuple(rotate_in_place(normalised(x), cos, sin) for x in (q, k))


RMS_ROPE = Peer(
    [rms_rope, rms_rope_by_norm],
    function="rms_rope_",
    arguments=lambda t: dict(q=t["q"], k=t["k"], rotary=(t["cos"], t["sin"]), eps=EPSILON),
    # It works in place, so on a copy: packed, which is kinder to the caches than the views.
    ggml=lambda t: Ggml([t["q"].contiguous(), t["k"].contiguous(), positions(t["cos"])]),
    ggml_dtypes=("f32",),
)
