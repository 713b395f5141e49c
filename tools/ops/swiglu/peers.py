from torch import Tensor
from torch.nn import functional

from ..peer import Peer


def swiglu(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return functional.silu(gate).mul_(value)


SWIGLU = Peer([swiglu], ggml_dtypes=("f16", "f32"))
