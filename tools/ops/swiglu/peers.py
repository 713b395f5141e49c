from torch import Tensor
from torch.nn import functional

from ..peer import Peer

LIMIT = 7


def swiglu(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return functional.silu(gate).mul_(value)


def limited(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return functional.silu(gate.clamp(max=LIMIT), inplace=True).mul_(value.clamp(-LIMIT, LIMIT))


def geglu(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return functional.gelu(gate, approximate="tanh").mul_(value)


SWIGLU = Peer(
    [swiglu],
    ggml_dtypes=("f16", "f32"),
    variants={
        "limit": Peer([limited], arguments=lambda t: dict(t, limit=LIMIT)),
        "gelu": Peer([geglu], arguments=lambda t: dict(t, gate_function="gelu_tanh")),
    },
)
