from torch import Tensor
from torch.nn import functional

from ..peer import Ggml, Peer


def gdn_gating(a: Tensor, b: Tensor, A_log: Tensor, dt_bias: Tensor) -> tuple[Tensor, ...]:
    return functional.softplus(a + dt_bias.float()).mul_(-A_log.exp()), b.sigmoid()


GDN_GATING = Peer(
    [gdn_gating],
    ggml=lambda t: Ggml([t["a"], t["b"], -t["A_log"].exp(), t["dt_bias"]]),
    ggml_dtypes=("f32",),
)
