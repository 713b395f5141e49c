import itertools
from typing import Any

from lastbit import _serving
from lastbit._ops import _forms
from lastbit._types import Array, Indices, Math

_OURS = {
    **dict.fromkeys(("x", "dt", "z", "y"), "BTHP"),
    **dict.fromkeys(("B", "C"), "BTGN"),
    **dict.fromkeys(("D", "dt_bias"), "HP"),
    **dict.fromkeys(("initial_state", "final_state"), "SHPN"),
    "A": "HPN",
}


def _form(has_heads: bool, ranks: tuple[int, ...]) -> _forms.SelectiveScan:
    """`ranks` are those of dt, A, B, D and dt_bias. With heads they lack their last axes."""
    names = ("dt", "A", "B", "D", "dt_bias")
    theirs = {name: axes if has_heads else axes.replace("H", "") for name, axes in _OURS.items()}
    theirs |= {name: theirs[name][:rank] for name, rank in zip(names, ranks, strict=True)}
    theirs["B"] = theirs["C"] = "BTN" if ranks[2] == 3 else "BTGN"
    axes = {name: (theirs[name], _OURS[name]) for name in _OURS if theirs[name] != _OURS[name]}
    return _forms.SelectiveScan(axes)


# Made beforehand, since torch.compile cannot trace the making of one.
_FORMS = {(False, (3, 2, 3, 1, 1)): _form(False, (3, 2, 3, 1, 1))} | {
    (True, ranks): _form(True, ranks)
    for ranks in itertools.product((3, 4), (1, 3), (3, 4), (1, 2), (1, 2))
}


def _rank(array: Any, usual: int, other: int) -> int:
    return other if getattr(array, "ndim", usual) == other else usual


def selective_scan(
    x: Array,
    dt: Array,
    A: Array,
    B: Array,
    C: Array,
    D: Array | None = None,
    z: Array | None = None,
    dt_bias: Array | None = None,
    *,
    softplus: bool = False,
    dt_min: float | None = None,
    dt_max: float | None = None,
    log_rates: bool = False,
    initial_state: Array | None = None,
    final_state: Array | bool | None = False,
    cu_seqlens: Indices | None = None,
    state_indices: Indices | None = None,
    has_initial_state: Indices | None = None,
    num_accepted: Indices | None = None,
    pad_slot: int | None = None,
    math: Math | None = None,
    out: Array | None = None,
) -> tuple[Array, Array | None]:
    """The scan of Mamba-1 and Mamba-2, for prefill and decoding. Returns `(y, final_state)`.

    Mamba-1 has `x`, `dt` and `z` of `[B, T, P]`, `A[P, N]`, `B` and `C` of `[B, T, N]`, `D[P]`,
    `dt_bias[P]` and states of `[S, P, N]`. Mamba-2 has `x[B, T, H, P]`, `dt[B, T, H]`, `A[H]`, `B`
    and `C` of `[B, T, G, N]`, `D[H]`, `dt_bias[H]` and states of `[S, H, P, N]`; its `dt`, `D` and
    `dt_bias` may also have the axis P, and its `A` both P and N. States are as in
    `gated_delta_rule`.
    """
    if getattr(x, "ndim", 4) == 3:
        form = _FORMS[False, (3, 2, 3, 1, 1)]
    else:
        ranks = (
            _rank(dt, 3, 4),
            _rank(A, 1, 3),
            _rank(B, 4, 3),
            _rank(D, 1, 2),
            _rank(dt_bias, 1, 2),
        )
        form = _FORMS[True, ranks]
    return form.call(
        x,
        dt,
        A,
        B,
        C,
        D=D,
        z=z,
        dt_bias=dt_bias,
        initial_state=initial_state,
        cu_seqlens=cu_seqlens,
        state_indices=state_indices,
        has_initial_state=_serving.flags(has_initial_state),
        num_accepted=num_accepted,
        y=out,
        final_state=_serving.final(final_state, initial_state, state_indices),
        softplus=softplus,
        dt_min=dt_min,
        dt_max=dt_max,
        log_rates=log_rates,
        math=math,
        pad_slot=pad_slot,
    )
