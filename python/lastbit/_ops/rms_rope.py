from typing import Any

from lastbit._form import parts
from lastbit._ops import _forms
from lastbit._types import Array

_RMS_ROPE = _forms.RmsRope()


def rms_rope_(
    q: Array, k: Array | None, rotary: tuple[Array, Array] | None, eps: float
) -> tuple[Array, Any]:
    """RMS-normalises and rotates each head of `q` and `k` in place. Returns `(q, k)`."""
    cos, sin = parts("rms_rope", "rotary", rotary, ("cos", "sin"))
    _RMS_ROPE.call(q, k=k, cos=cos, sin=sin, eps=eps)
    return q, k
