from typing import Any

from lastbit._arrays import is_array, output
from lastbit._ops import _forms
from lastbit._types import Array, GateFunction, Math

FUSED_RMS_NORM = _forms.FusedRmsNorm()


def fused_rms_norm(
    x: Array,
    weight: Array | None = None,
    eps: float = 1e-6,
    *,
    residual: Array | None = None,
    gate: Array | None = None,
    groups: int = 1,
    one_plus_weight: bool = False,
    round_before_weight: bool = False,
    gate_first: bool = False,
    gate_function: GateFunction | None = None,
    math: Math | None = None,
    dtype: Any = None,
    out: Array | None = None,
    summed: Array | None = None,
) -> Any:
    """RMSNorm as models write it. Returns `y`, or with a `residual`, `(y, x + residual)`.

    `y` has `dtype`, or that of `out` or of `x`. `summed` takes the sum, and may be `residual`.
    """
    if dtype is not None and is_array(x):
        out = output("fused_rms_norm", x, x.shape, dtype, out)
    results = FUSED_RMS_NORM.call(
        x,
        weight=weight,
        residual=residual,
        gate=gate,
        y=out,
        summed=False if residual is None and summed is None else summed,
        eps=eps,
        groups=groups,
        one_plus_weight=one_plus_weight,
        round_before_weight=round_before_weight,
        gate_first=gate_first,
        gate_function=gate_function,
        math=math,
    )
    return results[0] if residual is None else results
