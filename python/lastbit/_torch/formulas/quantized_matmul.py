import torch
from torch import Tensor

from lastbit._ops.quantized_matmul import dequantize
from lastbit._torch.formulas import Arguments, Results
from lastbit._weights import PackedWeights


def _linear(a: Arguments, x: Tensor, weight: Tensor) -> Tensor:
    encoded = weight if a.layout == "gguf" else PackedWeights(weight, a.format, a.layout)
    values: Tensor = dequantize(encoded, a.format)
    return x @ values.T


def quantized_matmul(a: Arguments) -> Results:
    y = _linear(a, a.x, a.weight)
    return {"y": y if a.bias is None else y + a.bias}


def expert_matmul(a: Arguments) -> Results:
    """The rows are sorted by expert, so that each matrix in use is decoded once."""
    chosen, order = a.experts.flatten().sort(stable=True)
    experts, counts = (x.tolist() for x in chosen.unique_consecutive(return_counts=True))
    rows = a.x.expand(-1, a.experts.shape[1], -1).flatten(0, 1)[order]
    parts = rows.split(counts) if counts else ()
    products = [_linear(a, x, a.weight[e]) for x, e in zip(parts, experts, strict=True)]
    y = torch.cat([rows.new_empty(0, a.weight.shape[1]), *products])[order.argsort()]
    return {"y": y.unflatten(0, a.experts.shape)}
