from torch import Tensor
from torch.nn import functional

from ..norms.peers import EPSILON, normalised, rms_norm_node
from ..peer import Ggml, Onnx, Peer, Tensors
from ..rotary_peers import by_token, positions, rotary_node, rotary_tables, rotate, rotate_in_place


def rms_rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    return tuple(
        rotate(functional.rms_norm(x, x.shape[-1:], eps=EPSILON), cos, sin) for x in (q, k)
    )


def rms_rope_by_norm(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    return tuple(rotate_in_place(normalised(x), cos, sin) for x in (q, k))


def _for_onnx(t: Tensors) -> list[Onnx]:
    q, k, pairs = by_token(t["q"]), by_token(t["k"]), t["cos"].shape[-1] // 2
    nodes = [rms_norm_node(name, f"unit_{name}") for name in "qk"]
    nodes += [rotary_node(f"unit_{name}", f"new_{name}", pairs) for name in "qk"]
    inputs = {"q": q, "k": k} | rotary_tables(t["q"], t["cos"], t["sin"], pairs)
    outputs = {"new_q": q, "new_k": k}
    return [Onnx(nodes, inputs, outputs, {"weight": q.new_ones(q.shape[-1])})]


RMS_ROPE = Peer(
    [rms_rope, rms_rope_by_norm],
    function="rms_rope_",
    arguments=lambda t: dict(q=t["q"], k=t["k"], rotary=(t["cos"], t["sin"]), eps=EPSILON),
    # It works in place, so on a copy: packed, which is kinder to the caches than the views.
    ggml=lambda t: Ggml([t["q"].contiguous(), t["k"].contiguous(), positions(t["cos"])]),
    ggml_dtypes=("f32",),
    onnx=_for_onnx,
    onnx_dtypes=("f16", "f32"),
)
