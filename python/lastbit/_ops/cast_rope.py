from lastbit._form import parts
from lastbit._ops import _forms
from lastbit._types import Array

_CAST_ROPE = _forms.CastRope()


def cast_rope(
    q: Array, rotary: tuple[Array, Array] | None = None, *, out: Array | None = None
) -> Array:
    """Rounds `q[B, T, H, D]` to bfloat16 and rotates it by `(cos, sin)` of `[B or 1, T, 1, C]`."""
    cos, sin = parts("cast_rope", "rotary", rotary, ("cos", "sin"))
    return _CAST_ROPE.call(x=q, cos=cos, sin=sin, y=out)[0]
