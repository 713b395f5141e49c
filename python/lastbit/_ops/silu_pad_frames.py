from lastbit._ops import _forms
from lastbit._types import Array, Math, PadMode

_SILU_PAD_FRAMES = _forms.SiluPadFrames()


def silu_pad_frames(
    x: Array,
    batch: int,
    frames: int,
    padding: int,
    front: int,
    *,
    pad_mode: PadMode | None = None,
    front_frames: Array | None = None,
    math: Math | None = None,
    out: Array | None = None,
) -> Array:
    """SiLU of `x[batch * frames, C, 1, H, W]`, padded all round, after `front` other frames.

    The result is `[batch, C, front + frames, H + 2 * padding, W + 2 * padding]`. The padding is a
    reflection and the front is zeros, unless `pad_mode` and `front_frames` say otherwise.
    """
    return _SILU_PAD_FRAMES.call(
        x,
        front_frames=front_frames,
        y=out,
        batch=batch,
        frames=frames,
        padding=padding,
        front=front,
        math=math,
        pad_mode=pad_mode,
    )[0]
