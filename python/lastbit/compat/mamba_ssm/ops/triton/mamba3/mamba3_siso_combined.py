from collections.abc import Sequence
from typing import Any

from lastbit._ops import mamba3_siso
from lastbit._types import Array, Indices


def mamba3_siso_combined(
    Q: Array,
    K: Array,
    V: Array,
    ADT: Array,
    DT: Array,
    Trap: Array,
    Q_bias: Array,
    K_bias: Array,
    Angles: Array,
    D: Array | None = None,
    Z: Array | None = None,
    Input_States: Sequence[Array | None] | None = None,
    chunk_size: int = 64,
    return_final_states: bool = False,
    cu_seqlens: Indices | None = None,
) -> Any:
    """Returns `y`, or `(y, angle, ssm, k, v)`. Each token turns by `tanh(Angles) * pi * DT`.

    Inputs keep their precision, where the original casts them to bfloat16, and `y` has V's dtype.
    """
    return mamba3_siso.mamba3_siso_combined(
        *(Q, K, V, ADT, DT, Trap, Q_bias, K_bias, Angles, D, Z, Input_States),
        return_final_states=return_final_states,
        cu_seqlens=cu_seqlens,
        angles="tanh_wrapped",
    )
