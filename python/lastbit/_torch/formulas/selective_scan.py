import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from lastbit._torch.formulas import Arguments, Results, Serving
from lastbit._torch.formulas.scan import chunks, decays, heads_first, scan_sequences


def _by_head_scan(rates: Tensor, state: Tensor, *tensors: Tensor) -> tuple[Tensor, Tensor]:
    outputs = [tensors[0][:, :, :0]]
    for inputs, steps, B, C in chunks(*tensors):
        since_start, between = decays((steps * rates)[..., 0])
        outputs.append((C * since_start) @ state.mT + (C @ B.mT * between) @ inputs)
        state = state * since_start[:, :, -1:] + (inputs * between[:, :, -1, :, None]).mT @ B
    return torch.cat(outputs, dim=2), state


def _by_entry_scan(rates: Tensor, state: Tensor, *tensors: Tensor) -> tuple[Tensor, Tensor]:
    """No matrix product serves a decay for each entry, so this goes token by token."""
    outputs = [tensors[0][:, :, :0]]
    for inputs, steps, B, C in chunks(*tensors, length=1):
        state = state * (steps.mT * rates).exp() + inputs.mT * B
        outputs.append(C @ state.mT)
    return torch.cat(outputs, dim=2), state


def selective_scan(a: Arguments) -> Results:
    serving = Serving(a, a.x.shape[1])
    x, steps, B, C = map(serving.live, (a.x, a.dt, a.B, a.C))
    steps = steps if a.dt_bias is None else steps + a.dt_bias
    steps = F.softplus(steps) if a.softplus else steps
    if a.dt_min is not None or a.dt_max is not None:
        steps = steps.clamp(a.dt_min, a.dt_max)
    rates = -a.A.exp() if a.log_rates else a.A
    by_head = steps.shape[-1] == 1 and rates.shape[1:] == (1, 1)
    scan = functools.partial(_by_head_scan if by_head else _by_entry_scan, rates)
    tensors = [heads_first(t, x.shape[2]) for t in (steps * x, steps, B, C)]
    y, state = scan_sequences(a, serving, scan, tensors, (*x.shape[2:], B.shape[-1]))
    y = y if a.D is None else y + a.D * x
    y = y if a.z is None else y * F.silu(serving.live(a.z))
    return {"y": serving.live(y), "final_state": state}
