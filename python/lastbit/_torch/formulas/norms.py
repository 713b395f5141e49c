import torch

from lastbit._torch.formulas import Arguments, Results


def rms_norm(a: Arguments) -> Results:
    y = a.x * torch.rsqrt(a.x.square().mean(-1, keepdim=True) + a.eps)
    return {"y": y if a.weight is None else a.weight * y}


def layer_norm(a: Arguments) -> Results:
    mean = a.x.mean(-1)
    centred = a.x - mean[..., None]
    rstd = torch.rsqrt(centred.square().mean(-1) + a.eps)
    y = centred * rstd[..., None]
    y = y if a.weight is None else a.weight * y
    return {"y": y if a.bias is None else y + a.bias, "mean": mean, "rstd": rstd}


def group_norm(a: Arguments) -> Results:
    whole = layer_norm(Arguments(x=a.x.flatten(2), weight=None, bias=None, eps=a.eps))
    y = whole["y"].view(a.x.shape)
    y = y if a.weight is None else a.weight[..., None] * y
    return whole | {"y": y if a.bias is None else y + a.bias[..., None]}
