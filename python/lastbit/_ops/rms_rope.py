from typing import Any

from lastbit._form import Form, parts
from lastbit._types import Array

_RMS_ROPE = Form("rms_rope")


def rms_rope_(
    q: Array, k: Array | None, rotary: tuple[Array, Array] | None, eps: float
) -> tuple[Array, Any]:
    """RMS-normalises and rotates each head of `q` and `k` in place. Returns `(q, k)`."""
    cos, sin = parts("rms_rope", "rotary", rotary, ("cos", "sin"))
    _RMS_ROPE.run((q, k, cos, sin), (), (eps,))
    return q, k
