from lastbit._form import Form
from lastbit._types import Array, Math

_SILU_PAD_FRAMES = Form("silu_pad_frames")


def silu_pad_frames(
    x: Array,
    batch: int,
    frames: int,
    padding: int,
    front: int,
    *,
    math: Math | None = None,
    out: Array | None = None,
) -> Array:
    """SiLU of `x[batch * frames, C, 1, H, W]`, padded by reflection, after `front` zero frames.

    The result is `[batch, C, front + frames, H + 2 * padding, W + 2 * padding]`.
    """
    return _SILU_PAD_FRAMES.run((x,), (out,), (batch, frames, padding, front, math))[0]
