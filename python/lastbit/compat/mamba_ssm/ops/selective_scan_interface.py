from typing import Any

import lastbit
from lastbit._types import Array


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

    y, state = lastbit.selective_scan(
        *(in_groups(u, 2), in_groups(delta, 2), in_groups(A, 0), writes, reads),
        *(in_groups(D, 0), in_groups(z, 2), in_groups(delta_bias, 0)),
        softplus=delta_softplus,
        final_state=bool(return_last_state),
    )
    y = y.reshape(batch, length, channels).swapaxes(1, 2)
    return y if state is None else (y, state.reshape(batch, channels, A.shape[-1]))
