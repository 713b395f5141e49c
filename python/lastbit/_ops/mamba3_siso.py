from collections.abc import Sequence
from typing import Any, Literal

from lastbit import _serving
from lastbit._arrays import expanded
from lastbit._form import parts
from lastbit._ops import _forms
from lastbit._types import AngleMode, Array, Indices, Math

_MAMBA3 = _forms.Mamba3Siso()
_FOUR_PARTS = ("angle", "ssm", "k", "v")


def _state_parts(argument: str, state: Any) -> tuple[Any, ...]:
    if isinstance(state, (tuple, list)) and len(state) == 5:
        return tuple(state)
    return (*parts("mamba3_siso", argument, state, _FOUR_PARTS), None)


def _for_every_head(angles: Any, values: Any) -> Any:
    given: Sequence[int] = getattr(angles, "shape", ())
    if len(given) != 4 or given[2] != 1 or getattr(values, "ndim", 0) != 4:
        return angles
    return expanded(angles, (given[0], given[1], values.shape[2], given[3]))


def mamba3_siso(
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
    *,
    initial_state: Sequence[Array | None] | None = None,
    final_state: Sequence[Array] | Literal["stream"] | bool | None = False,
    cu_seqlens: Indices | None = None,
    state_indices: Indices | None = None,
    has_initial_state: Indices | None = None,
    num_accepted: Indices | None = None,
    pad_slot: int | None = None,
    angles: AngleMode | None = None,
    math: Math | None = None,
    out: Array | None = None,
) -> tuple[Array, tuple[Array, ...] | None]:
    """The single-input, single-output scan of Mamba-3. Returns `(y, final_state)`.

    A state is `(angle, ssm, k, v)`, or a stream state `(angle, ssm, k, v, gamma)`, which continues
    a sequence with the bits of one call. `final_state` is True for a new one of four parts,
    "stream" for a new stream state, or arrays to write, which may be the initial state's.
    `Angles` may have one head, which all heads share. With `state_indices`, the chosen slots of
    every part of `initial_state` change in place, and it is returned.
    """
    final: tuple[Any, ...]
    if state_indices is not None and not isinstance(final_state, (tuple, list, str)):
        final_state = _serving.final(final_state, initial_state, state_indices)
    if final_state is None or isinstance(final_state, bool):
        final = (bool(final_state),) * 4 + (False,)
    elif isinstance(final_state, str):
        if final_state != "stream":
            raise ValueError(f"mamba3_siso: final_state: expected 'stream', got {final_state!r}")
        final = (True,) * 5
    else:
        final = tuple([False if p is None else p for p in _state_parts("final_state", final_state)])
    # By position: Python would pass 32 named arguments through a dict, at 15% of a small call.
    inputs = (Q, K, V, ADT, DT, Trap, Q_bias, K_bias, _for_every_head(Angles, V), D, Z, cu_seqlens)
    serving = (state_indices, _serving.flags(has_initial_state), num_accepted)
    results = _MAMBA3.run(
        inputs + _state_parts("initial_state", initial_state) + serving,
        (out, *final),
        (angles, math, pad_slot),
    )
    if results[1] is None:
        return results[0], None
    return results[0], results[1:5] if results[5] is None else results[1:]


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
    *,
    angles: AngleMode | None = None,
) -> Any:
    """`mamba3_siso` with Mamba-3's usual signature. Returns `y`, or `(y, angle, ssm, k, v)`.

    The default, raw angles, gives the bits of a PyTorch fallback of that name. `mamba_ssm`'s own
    function has `angles="tanh_wrapped"`: its models need that, or `lastbit.compat.mamba_ssm`.
    `chunk_size` changes nothing.
    """
    y, state = mamba3_siso(
        *(Q, K, V, ADT, DT, Trap, Q_bias, K_bias, Angles, D, Z),
        initial_state=Input_States,
        final_state=bool(return_final_states),
        cu_seqlens=cu_seqlens,
        angles=angles,
    )
    return y if state is None else (y, *state)
