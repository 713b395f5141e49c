import torch
from torch import Tensor

from ..peer import Ggml, Node, Onnx, Peer, Tensors
from ..rotary_peers import by_token, positions, rotary_node, rotary_tables, rotate, rotate_in_place


def cast_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return rotate(x, cos, sin).bfloat16()


def cast_rope_in_place(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return rotate_in_place(x.to(torch.bfloat16, copy=True), cos.bfloat16(), sin.bfloat16())


def _for_onnx(t: Tensors) -> list[Onnx]:
    x, pairs = by_token(t["x"]), t["cos"].shape[-1] // 2
    nodes = [rotary_node("x", "turned", pairs), Node("Cast", ["turned"], ["y"], to=torch.bfloat16)]
    inputs = {"x": x} | rotary_tables(t["x"], t["cos"], t["sin"], pairs)
    return [Onnx(nodes, inputs, {"y": torch.empty(x.shape, dtype=torch.bfloat16)})]


CAST_ROPE = Peer(
    [cast_rope, cast_rope_in_place],
    arguments=lambda t: {"q": t["x"], "rotary": (t["cos"], t["sin"])},
    ggml=lambda t: Ggml([t["x"], positions(t["cos"])]),
    ggml_dtypes=("f16", "f32"),
    onnx=_for_onnx,
    onnx_dtypes=("f16", "f32"),
)
