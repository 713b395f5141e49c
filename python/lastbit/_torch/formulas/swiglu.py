import torch.nn.functional as F

from lastbit._torch.formulas import Arguments, Results


def swiglu(a: Arguments) -> Results:
    gate, value = (a.gate, a.value) if a.x is None else a.x.tensor_split(2, dim=-1)
    return {"y": F.silu(gate) * value}
