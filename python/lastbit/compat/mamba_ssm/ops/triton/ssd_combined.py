import math
from typing import TYPE_CHECKING, Any

from lastbit._ops.selective_scan import selective_scan
from lastbit._ops.swiglu import swiglu
from lastbit.compat._mamba_norm import rmsnorm_fn

if TYPE_CHECKING:
    from torch import Tensor


def _starts(x: "Tensor", seq_idx: "Tensor | None", cu_seqlens: "Tensor | None") -> "Tensor":
    """Whether each token of the batch, laid out as one row, begins a sequence."""
    starts = x.new_zeros(x.shape[:2]).bool()
    starts[:, :1] = True
    if seq_idx is not None:
        if seq_idx.shape != starts.shape:
            expected = f"expected shape {[*starts.shape]}, got {[*seq_idx.shape]}"
            raise ValueError(f"mamba_chunk_scan_combined: seq_idx: {expected}")
        starts[:, 1:] = seq_idx.diff() != 0
    offsets = starts.flatten().nonzero()[:, 0]
    if cu_seqlens is not None and offsets.tolist() != cu_seqlens.unique().tolist()[:-1]:
        raise ValueError(
            "mamba_chunk_scan_combined: cu_seqlens: expected seq_idx's sequences, got others"
        )
    return starts


def mamba_chunk_scan_combined(
    x: "Tensor",
    dt: "Tensor",
    A: "Tensor",
    B: "Tensor",
    C: "Tensor",
    chunk_size: int,
    D: "Tensor | None" = None,
    z: "Tensor | None" = None,
    dt_bias: "Tensor | None" = None,
    initial_states: "Tensor | None" = None,
    seq_idx: "Tensor | None" = None,
    cu_seqlens: "Tensor | None" = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    return_varlen_states: bool = False,
) -> Any:
    """Mamba-2's scan. Returns `y`, then any of each row's and each sequence's last states.

    As in the original, only `seq_idx` separates sequences, and `initial_states` serves each row's
    first. `chunk_size` changes nothing.
    """
    if return_varlen_states and cu_seqlens is None:
        raise ValueError(
            "mamba_chunk_scan_combined: cu_seqlens: expected offsets for "
            "return_varlen_states, got None"
        )
    options: dict[str, Any] = {"A": A, "D": D, "dt_bias": dt_bias, "softplus": dt_softplus}
    options |= {"dt_min": dt_limit[0], "dt_max": dt_limit[1]}
    tokens: dict[str, Any] = {"x": x, "dt": dt, "B": B, "C": C} | ({} if z is None else {"z": z})
    if (seq_idx is None and not return_varlen_states) or 0 in x.shape[:2]:
        y, state = selective_scan(
            **tokens | options, initial_state=initial_states, final_state=True
        )
        assert state is not None
        last = each = state.contiguous()
    else:
        starts = _starts(x, seq_idx, cu_seqlens if return_varlen_states else None)
        ids = starts.flatten().cumsum(0).view(starts.shape) - 1
        offsets = [*starts.flatten().nonzero()[:, 0].tolist(), starts.numel()]
        if initial_states is not None:
            zeros = initial_states.new_zeros(len(offsets) - 1, *initial_states.shape[1:])
            initial_states = zeros.index_copy(0, ids[:, 0], initial_states)
        options |= {name: t.flatten(0, 1)[None] for name, t in tokens.items()}
        y, state = selective_scan(
            **options, initial_state=initial_states, final_state=True, cu_seqlens=offsets
        )
        assert state is not None
        y, last, each = y.view(x.shape), state[ids[:, -1]], state
        if cu_seqlens is not None and return_varlen_states:
            each = state[ids[0, (cu_seqlens[1:] - 1).clamp(min=0)]]
    results = [y, *[last] * bool(return_final_states), *[each] * bool(return_varlen_states)]
    return tuple(results) if len(results) > 1 else y


def mamba_split_conv1d_scan_combined(
    zxbcdt: "Tensor",
    conv1d_weight: "Tensor",
    conv1d_bias: "Tensor | None",
    dt_bias: "Tensor",
    A: "Tensor",
    D: "Tensor",
    chunk_size: int,
    initial_states: "Tensor | None" = None,
    seq_idx: "Tensor | None" = None,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    activation: str | None = "silu",
    rmsnorm_weight: "Tensor | None" = None,
    rmsnorm_eps: float = 1e-6,
    outproj_weight: "Tensor | None" = None,
    outproj_bias: "Tensor | None" = None,
    headdim: int | None = None,
    ngroups: int = 1,
    norm_before_gate: bool = True,
) -> Any:
    """A Mamba-2 mixer after its first projection. Channels in front of `z` are a gated MLP's."""
    import torch

    from lastbit.compat.causal_conv1d import causal_conv1d_fn

    head_width = D.shape[1] if D.ndim == 2 else headdim
    if head_width is None:
        raise ValueError("mamba_split_conv1d_scan_combined: headdim: expected a number, got None")
    width, channels = len(D) * head_width, len(conv1d_weight)
    sizes = [zxbcdt.shape[-1] - width - channels - len(D), width, channels, len(D)]
    mlp, z, mixed, dt = zxbcdt.split(sizes, dim=-1)
    mixed = causal_conv1d_fn(
        mixed.mT, conv1d_weight, conv1d_bias, seq_idx, activation=activation
    ).mT
    x = mixed[..., :width].unflatten(-1, (-1, head_width))
    B, C = mixed[..., width:].unflatten(-1, (2, ngroups, -1)).unbind(2)
    y, state = mamba_chunk_scan_combined(
        *(x, dt, A, B, C, chunk_size, D),
        z=z.reshape(x.shape) if rmsnorm_weight is None else None,
        dt_bias=dt_bias,
        initial_states=initial_states,
        seq_idx=seq_idx,
        dt_softplus=True,
        dt_limit=dt_limit,
        return_final_states=True,
    )
    y = y.flatten(2)
    if rmsnorm_weight is not None:
        y = rmsnorm_fn(y, rmsnorm_weight, None, z, rmsnorm_eps, width // ngroups, norm_before_gate)
    if sizes[0] > 0:
        y = torch.cat([swiglu(mlp, single_rounding=True), y], dim=-1)
    if outproj_weight is not None:
        y = torch.nn.functional.linear(y, outproj_weight, outproj_bias)
    return (y, state) if return_final_states else y
