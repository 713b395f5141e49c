from typing import TYPE_CHECKING, Any

from lastbit._ops.fused_rms_norm import fused_rms_norm
from lastbit._ops.selective_scan import selective_scan
from lastbit._types import Array
from lastbit.compat import _strides
from lastbit.compat._options import refuse

if TYPE_CHECKING:
    from torch import Tensor


def _by_token(name: str, x: Any) -> Any:
    """[B, N, L] or [B, G, N, L] as [B, L, G, N]."""
    if x.ndim not in (3, 4):
        expected = "[B, N, L] or [B, G, N, L], since lastbit has no constant one"
        raise NotImplementedError(f"selective_scan: {name}: expected {expected}, got {[*x.shape]}")
    return (x[:, None] if x.ndim == 3 else x).swapaxes(2, 3).swapaxes(1, 2)


def selective_scan_fn(
    u: Array,
    delta: Array,
    A: Array,
    B: Array,
    C: Array,
    D: Array | None = None,
    z: Array | None = None,
    delta_bias: Array | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Any:
    """Mamba-1's scan of `u[B, D, L]`. Returns `y`, or `(y, state[B, D, N])`. `A` must be real."""
    if u.ndim != 3:
        raise ValueError(f"selective_scan: u: expected shape [B, D, L], got {[*u.shape]}")
    writes, reads = _by_token("B", B), _by_token("C", C)
    (batch, channels, length), groups = u.shape, writes.shape[2]
    if groups == 0 or channels % groups:
        raise ValueError(f"selective_scan: B: expected groups that divide {channels}, got {groups}")

    def in_groups(x: Any, axis: int) -> Any:
        """Each group of channels is a head."""
        if x is None:
            return None
        x = x.swapaxes(1, 2) if axis == 2 else x
        return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])

    y, state = selective_scan(
        *(in_groups(u, 2), in_groups(delta, 2), in_groups(A, 0), writes, reads),
        D=in_groups(D, 0),
        z=in_groups(z, 2),
        dt_bias=in_groups(delta_bias, 0),
        softplus=delta_softplus,
        final_state=bool(return_last_state),
    )
    y = y.reshape(batch, length, channels).swapaxes(1, 2)
    y = _strides.like(y, delta if z is None else z, unit_axes=(2,))
    return y if state is None else (y, state.reshape(batch, channels, A.shape[-1]))


def mamba_inner_fn(
    xz: "Tensor",
    conv1d_weight: "Tensor",
    conv1d_bias: "Tensor | None",
    x_proj_weight: "Tensor",
    delta_proj_weight: "Tensor",
    out_proj_weight: "Tensor",
    out_proj_bias: "Tensor | None",
    A: "Tensor",
    B: None = None,
    C: None = None,
    D: "Tensor | None" = None,
    delta_bias: "Tensor | None" = None,
    B_proj_bias: "Tensor | None" = None,
    C_proj_bias: "Tensor | None" = None,
    delta_softplus: bool = True,
    checkpoint_lvl: int = 1,
    b_rms_weight: "Tensor | None" = None,
    c_rms_weight: "Tensor | None" = None,
    dt_rms_weight: "Tensor | None" = None,
    b_c_dt_rms_eps: float = 1e-6,
) -> "Tensor":
    """A Mamba-1 mixer after its first projection, from `xz[B, 2D, L]` to `[B, L, model]`."""
    from torch.nn.functional import linear

    from lastbit.compat.causal_conv1d import causal_conv1d_fn

    refuse("mamba_inner_fn", B=B, C=C, complex_A=A.is_complex())

    def finished(t: "Tensor", bias: "Tensor | None", weight: "Tensor | None") -> "Tensor":
        t = t if bias is None else t + bias.to(t.dtype)
        return t if weight is None else fused_rms_norm(t, weight, b_c_dt_rms_eps)

    x, z = xz.chunk(2, dim=1)
    x = causal_conv1d_fn(x, conv1d_weight[:, 0], conv1d_bias, activation="silu").mT
    sizes = [delta_proj_weight.shape[1], A.shape[1], A.shape[1]]
    low_rank, writes, reads = linear(x, x_proj_weight).split(sizes, dim=-1)
    y, _ = selective_scan(
        *(x, finished(linear(low_rank, delta_proj_weight), None, dt_rms_weight), A),
        *(finished(writes, B_proj_bias, b_rms_weight), finished(reads, C_proj_bias, c_rms_weight)),
        D=D,
        z=z.mT,
        dt_bias=delta_bias,
        softplus=delta_softplus,
    )
    return linear(y, out_proj_weight, out_proj_bias)
