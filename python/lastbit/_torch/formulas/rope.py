import torch
from torch import Tensor

from lastbit._torch.formulas import Arguments, Results


def _for_each_channel(a: Arguments, table: Tensor) -> Tensor:
    if a.positions is None:
        rows = table[:, : a.x.shape[1]]
    else:
        rows = table.take_along_dim(a.positions[..., None].long(), dim=1)
    if not a.full_width:
        rows = rows.repeat_interleave(2, -1) if a.interleaved else torch.cat([rows, rows], -1)
    return rows[:, :, None]


def rope(a: Arguments) -> Results:
    cos, sin = _for_each_channel(a, a.cos), _for_each_channel(a, a.sin)
    turned, rest = a.x.tensor_split([cos.shape[-1]], dim=-1)
    if a.interleaved:
        partners = torch.stack([-turned[..., 1::2], turned[..., ::2]], -1).flatten(-2)
    else:
        low, high = turned.tensor_split(2, dim=-1)
        partners = torch.cat([-high, low], -1)
    return {"y": torch.cat([turned * cos + partners * sin, rest], -1)}
