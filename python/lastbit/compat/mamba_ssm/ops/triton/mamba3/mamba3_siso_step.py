from collections.abc import Sequence

from lastbit._form import Form, parts
from lastbit._types import Array

_STATE = "angle_state ssm_state k_state v_state"
_STEP = Form(
    "mamba3_siso",
    f"Q K V ADT DT Trap Q_bias K_bias Angles D Z {_STATE}",
    f"y {_STATE}",
    "angles",
    dict.fromkeys(("Q", "K"), ("BHN", "BLHN"))
    | dict.fromkeys(("V", "Z", "y"), ("BHP", "BLHP"))
    | dict.fromkeys(("ADT", "DT", "Trap"), ("BH", "BHL"))
    | {"Angles": ("BHA", "BLHA")},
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
    state = parts("mamba3_siso", "Input_States", Input_States, ("angle", "ssm", "k", "v"))
    inputs = (Q, K, V, ADT, DT, Trap, Q_bias, K_bias, Angles, D, Z, *state)
    y, *final = _STEP.run(inputs, (True,) * 5, ("tanh_wrapped",))
    return y, final
