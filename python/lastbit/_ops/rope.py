from lastbit._ops import _forms
from lastbit._types import Array, Indices

_ROPE = _forms.Rope()
_ONE_TABLE = _forms.Rope(dict.fromkeys(("cos", "sin"), ("PF", "BPF")))


def rope(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Indices | None = None,
    *,
    interleaved: bool = False,
    full_width: bool = False,
    round_products: bool = False,
    out: Array | None = None,
) -> Array:
    """Rotates `x[B, T, H, D]` by tables of `[P, F]` or `[B, P, F]`. `out` may be `x`.

    Token t takes row `positions[b, t]`, or else row t. The first 2F channels turn, or with
    `full_width` the first F.
    """
    form = _ONE_TABLE if getattr(cos, "ndim", 0) == 2 else _ROPE
    return form.call(
        x,
        cos,
        sin,
        positions=positions,
        y=out,
        interleaved=interleaved,
        full_width=full_width,
        round_products=round_products,
    )[0]
