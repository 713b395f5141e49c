from collections.abc import Sequence

from lastbit._form import parts
from lastbit._ops import _forms
from lastbit._types import Array

_STEP = _forms.Mamba3Siso(
    dict.fromkeys(("Q", "K"), ("BHN", "BLHN"))
    | dict.fromkeys(("V", "Z", "y"), ("BHP", "BLHP"))
    | dict.fromkeys(("ADT", "DT", "Trap"), ("BH", "BHL"))
    | {"Angles": ("BHA", "BLHA")}
)


def mamba3_siso_step(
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
) -> tuple[Array, list[Array]]:
    """`mamba3_siso_combined` on one token, without its axis. Returns `(y, [angle, ssm, k, v])`."""
    angle, ssm, k, v = parts(
        "mamba3_siso", "Input_States", Input_States, ("angle", "ssm", "k", "v")
    )
    y, *final, _ = _STEP.call(
        Q,
        K,
        V,
        ADT,
        DT,
        Trap,
        Q_bias,
        K_bias,
        Angles,
        D=D,
        Z=Z,
        angle_state=angle,
        ssm_state=ssm,
        k_state=k,
        v_state=v,
        new_angle_state=True,
        new_ssm_state=True,
        new_k_state=True,
        new_v_state=True,
        angles="tanh_wrapped",
    )
    return y, final
