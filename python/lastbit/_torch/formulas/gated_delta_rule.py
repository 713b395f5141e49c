import torch
from torch import Tensor

from lastbit._torch.formulas import Arguments, Results, Serving
from lastbit._torch.formulas.scan import chunks, decays, heads_first, scan_sequences


def _delta_scan(state: Tensor, *tensors: Tensor) -> tuple[Tensor, Tensor]:
    outputs = [tensors[2][:, :, :0]]
    for q, k, v, g, beta in chunks(*tensors):
        since_start, between = decays(g)
        # Each token's correction depends on the earlier ones in its chunk: a triangular system.
        corrections = torch.linalg.solve_triangular(
            beta[..., None] * (k @ k.mT * between).tril(-1),
            beta[..., None] * (v - (k * since_start) @ state),
            upper=False,
            unitriangular=True,
        )
        outputs.append((q * since_start) @ state + (q @ k.mT * between) @ corrections)
        state = state * since_start[:, :, -1:] + (k * between[:, :, -1, :, None]).mT @ corrections
    return torch.cat(outputs, dim=2), state


def _by_key_scan(state: Tensor, *tensors: Tensor) -> tuple[Tensor, Tensor]:
    """The same with the decays inside the products of keys. They fill more, so chunks are short."""
    outputs = [tensors[2][:, :, :0]]
    for q, k, v, g, beta in chunks(*tensors, length=16):
        since_start, between = decays(g.mT)
        since_start = since_start[..., 0].mT
        decayed = between * k.mT[..., None, :]  # [i, j] is key j at token i.
        k_by_k, q_by_k = ((x.mT[..., None] * decayed).sum(2) for x in (k, q))
        corrections = torch.linalg.solve_triangular(
            beta[..., None] * k_by_k.tril(-1),
            beta[..., None] * (v - (k * since_start) @ state),
            upper=False,
            unitriangular=True,
        )
        outputs.append((q * since_start) @ state + q_by_k @ corrections)
        state = state * since_start[:, :, -1, :, None] + decayed[:, :, :, -1] @ corrections
    return torch.cat(outputs, dim=2), state


def gated_delta_rule(a: Arguments) -> Results:
    serving = Serving(a, a.v.shape[1])
    q, k, v, g, beta = map(serving.live, (a.q, a.k, a.v, a.gk if a.g is None else a.g, a.beta))
    heads = v.shape[2]
    if a.l2norm:
        q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    q = q * (max(q.shape[-1], 1) ** -0.5 if a.scale is None else a.scale)
    tensors = [heads_first(x, heads) for x in (q, k, v, g, beta)]
    scan = _by_key_scan if a.g is None else _delta_scan
    y, state = scan_sequences(a, serving, scan, tensors, (heads, k.shape[-1], v.shape[-1]))
    return {"y": serving.live(y), "final_state": state}
