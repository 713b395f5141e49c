import torch
from torch import Tensor
from torch.nn import functional

from ..peer import Ggml, Peer, Tensors

PADDING = 1
FRONT = 2


def silu_pad_frames(x: Tensor) -> Tensor:
    frames, channels, _, height, width = x.shape
    y = x.new_empty(1, channels, FRONT + frames, height + 2 * PADDING, width + 2 * PADDING)
    y[:, :, :FRONT] = 0
    body = y[0, :, FRONT:]
    torch.ops.aten.silu.out(x[:, :, 0].transpose(0, 1), out=body[..., 1:-1, 1:-1])
    body[..., 0], body[..., -1] = body[..., 2], body[..., -3]
    body[..., 0, :], body[..., -1, :] = body[..., 2, :], body[..., -3, :]
    return y


def silu_pad_frames_by_cat(x: Tensor) -> Tensor:
    """Inductor turns `F.pad` with reflection into scalar gathers, but vectorises slices."""
    y = functional.silu(x[:, :, 0].transpose(0, 1))
    y = torch.cat((y[..., 1:2], y, y[..., -2:-1]), -1)
    y = torch.cat((y[..., 1:2, :], y, y[..., -2:-1, :]), -2)
    return torch.cat((y.new_zeros(y.shape[0], FRONT, *y.shape[2:]), y), 1)[None]


def _for_ggml(t: Tensors) -> Ggml:
    x = t["x"]
    frames, channels, _, height, width = x.shape
    y = x.new_zeros(channels, FRONT + frames, height + 2, width + 2)
    body = y[:, FRONT:].transpose(0, 1)
    return Ggml([x[:, :, 0], body[:, :, 1:-1], body[:, :, :1], body[:, :, -1:]], lambda _: [y])


SILU_PAD_FRAMES = Peer(
    [silu_pad_frames, silu_pad_frames_by_cat],
    silu_pad_frames_by_cat,
    arguments=lambda t: dict(t, batch=1, frames=len(t["x"]), padding=PADDING, front=FRONT),
    ggml=_for_ggml,
    ggml_dtypes=("f32",),
)
