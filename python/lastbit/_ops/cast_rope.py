from lastbit._form import Form, parts
from lastbit._types import Array

_CAST_ROPE = Form("cast_rope")


def cast_rope(
    q: Array, rotary: tuple[Array, Array] | None = None, *, out: Array | None = None
) -> Array:
    """Rounds `q[B, T, H, D]` to bfloat16 and rotates it by `(cos, sin)` of `[B or 1, T, 1, C]`."""
    cos, sin = parts("cast_rope", "rotary", rotary, ("cos", "sin"))
    return _CAST_ROPE.run((q, cos, sin), (out,))[0]
