import math
from typing import TYPE_CHECKING, Any

import lastbit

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
            "mamba_chunk_scan_combined: cu_seqlens: expected offsets for return_varlen_states, got None"
        )
    options: dict[str, Any] = {"A": A, "D": D, "dt_bias": dt_bias, "softplus": dt_softplus}
    options |= {"dt_min": dt_limit[0], "dt_max": dt_limit[1]}
    tokens = {"x": x, "dt": dt, "B": B, "C": C} | ({} if z is None else {"z": z})
    if (seq_idx is None and not return_varlen_states) or 0 in x.shape[:2]:
        y, state = lastbit.selective_scan(
            **tokens | options, initial_state=initial_states, final_state=True
        )
        last = each = state
    else:
        starts = _starts(x, seq_idx, cu_seqlens if return_varlen_states else None)
        ids = starts.flatten().cumsum(0).view(starts.shape) - 1
        offsets = [*starts.flatten().nonzero()[:, 0].tolist(), starts.numel()]
        if initial_states is not None:
            zeros = initial_states.new_zeros(len(offsets) - 1, *initial_states.shape[1:])
            initial_states = zeros.index_copy(0, ids[:, 0], initial_states)
        options |= {name: t.flatten(0, 1)[None] for name, t in tokens.items()}
        y, state = lastbit.selective_scan(
            **options, initial_state=initial_states, final_state=True, cu_seqlens=offsets
        )
        assert state is not None
        y, last, each = y.view(x.shape), state[ids[:, -1]], state
        if cu_seqlens is not None and return_varlen_states:
            each = state[ids[0, (cu_seqlens[1:] - 1).clamp(min=0)]]
    results = [y, *[last] * bool(return_final_states), *[each] * bool(return_varlen_states)]
    return tuple(results) if len(results) > 1 else y
