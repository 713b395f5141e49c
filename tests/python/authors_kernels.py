"""Imitations of kernels in PyTorch, with a real one's roundings and optional mistakes."""

import math

import torch


def layer_norm(x, weight, mistake=None, eps=1e-5):
    wide, width = x.float(), x.shape[-1]
    mean = wide.mean(-1, keepdim=True)
    squares = (wide - mean).square().sum(-1, keepdim=True)
    if mistake == "padding":
        squares += ((1 << (width - 1).bit_length()) - width) * mean**2
    variance = squares / (width - (mistake == "one_less"))
    if mistake == "one_pass":
        variance = wide.square().mean(-1, keepdim=True) - mean**2
    return ((wide - mean) * (variance + eps).rsqrt() * weight.float()).to(x.dtype)


def softmax(x, mistake=None):
    wide, width = x.float() * math.log2(math.e), x.shape[-1]
    if mistake == "zeros":
        wide = torch.nn.functional.pad(wide, (0, (1 << (width - 1).bit_length()) - width))
    top = wide.amax(-1, keepdim=True)
    exponents = wide - (top.clamp(min=0) if mistake == "top_from_zero" else top)
    if mistake == "clamp":
        exponents = exponents.clamp(min=-12 * math.log2(math.e))
    terms = exponents.exp2()
    return (terms * terms.sum(-1, keepdim=True).reciprocal())[..., :width].to(x.dtype)


def gelu(x, cubic=0.044715):
    wide = x.float()
    inner = math.sqrt(2 / math.pi) * (wide + cubic * wide**3)
    return (0.5 * wide * (1 + inner.tanh())).to(x.dtype)


def split_product(a, b, parts_in=torch.float32):
    pairs = zip(a.float().chunk(4, -1), b.float().chunk(4, -2), strict=True)
    return sum((left @ right).to(parts_in) for left, right in pairs).to(a.dtype)


def flash_attention(q, k, v, scale, mistake=None, block=64):
    top = torch.full((*q.shape[:-1], 1), -math.inf)
    total = y = 0
    for keys, values in zip(k.split(block, -2), v.split(block, -2), strict=True):
        scores = q.float() @ keys.float().mT * scale * (1.02 if mistake == "scale" else 1)
        new_top = torch.maximum(top, scores.amax(-1, keepdim=True))
        weights, shrink, top = (scores - new_top).exp(), (top - new_top).exp(), new_top
        total = total * shrink + weights.sum(-1, keepdim=True)
        y = y * shrink + weights.to(v.dtype).float() @ values.float()
    if mistake == "truncation":
        return ((y / total).view(torch.int32) & -65536).view(torch.float32).to(q.dtype)
    return (y / total).to(q.dtype)


def chunked_delta_rule(q, k, v, g, beta, initial_state, l2norm=False, mistake=None, chunk=64):
    """Its products take operands in the inputs' dtype, as flash-linear-attention's do."""

    def narrow(x):
        return x.to(v.dtype).float()

    def by_head(x):
        return x.float().transpose(1, 2).split(chunk, 2)

    if l2norm:
        q, k = (
            narrow(x * (x * x).sum(-1, keepdim=True).add(1e-6).rsqrt())
            for x in (q.float(), k.float())
        )
    state, ys = initial_state, []
    for qc, kc, vc, gc, bc in zip(
        *map(by_head, (q, k, v, g[..., None], beta[..., None])), strict=True
    ):
        if ys and mistake == "dropped_state":
            state = torch.zeros_like(state)
        sums = gc.cumsum(2)
        decays = (sums - sums.mT).tril().exp().tril()
        system = (narrow(kc * bc) @ kc.mT * decays).tril(-1) + torch.eye(kc.shape[2])
        solver = narrow(torch.linalg.inv(system))
        u, w = narrow(solver @ narrow(vc * bc)), narrow(solver @ narrow(kc * bc * sums.exp()))
        updates = u - w @ narrow(state)
        y = qc @ narrow(state) * sums.exp() + narrow(qc @ kc.mT * decays) @ narrow(updates)
        ys.append(y * q.shape[-1] ** -0.5)
        whole = sums[:, :, -1:]
        state = state * whole.exp() + kc.mT @ narrow(updates * (whole - sums).exp())
    return torch.cat(ys, 2).transpose(1, 2).to(v.dtype), state
