import torch
import torch.nn.functional as F

from lastbit._torch.formulas import Arguments, Results


def silu_pad_frames(a: Arguments) -> Results:
    frames = F.silu(a.x[:, :, 0])
    if a.padding > 0:
        frames = F.pad(frames, (a.padding,) * 4, mode=a.pad_mode.replace("zeros", "constant"))
    video = frames.unflatten(0, (a.batch, a.frames)).transpose(1, 2)
    if a.front_frames is not None:
        return {"y": torch.cat([a.front_frames, video], dim=2)}
    return {"y": F.pad(video, (0, 0, 0, 0, a.front, 0))}
