from lastbit._ops.selective_scan import selective_scan
from lastbit._types import Array, Indices


def selective_state_update(
    state: Array,
    x: Array,
    dt: Array,
    A: Array,
    B: Array,
    C: Array,
    D: Array | None = None,
    z: Array | None = None,
    dt_bias: Array | None = None,
    dt_softplus: bool = False,
    state_batch_indices: Indices | None = None,
) -> Array:
    """One token of either Mamba, `x[B, D]` or `x[B, H, P]`. `state` changes in place."""
    y, _ = selective_scan(
        *(x[:, None], dt[:, None], A, B[:, None], C[:, None], D),
        z=None if z is None else z[:, None],
        dt_bias=dt_bias,
        softplus=dt_softplus,
        initial_state=state,
        final_state=state,
        state_indices=state_batch_indices,
    )
    return y[:, 0]
