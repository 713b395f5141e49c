from dataclasses import replace

import torch
from torch import Tensor

from ..peer import Node, Onnx, Peer, Tensors


def row_sum(x: Tensor) -> Tensor:
    return x.sum(-1)


def cumsum(x: Tensor) -> Tensor:
    return x.cumsum(-1)


def _row_sum_for_onnx(t: Tensors) -> list[Onnx]:
    node = Node("ReduceSum", ["x", "axes"], ["y"], keepdims=0)
    return [Onnx([node], t, {"y": t["x"][..., 0]}, {"axes": torch.tensor([-1])})]


def _cumsum_for_onnx(t: Tensors) -> list[Onnx]:
    node = Node("CumSum", ["x", "axis"], ["y"])
    return [Onnx([node], t, {"y": t["x"]}, {"axis": torch.tensor(-1)})]


_SUM = Peer([], worth_compiling=False, ggml_dtypes=("f32",), onnx_dtypes=("f32",))
ROW_SUM = replace(_SUM, eager=[row_sum], onnx=_row_sum_for_onnx)
CUMSUM = replace(_SUM, eager=[cumsum], onnx=_cumsum_for_onnx)


def _statistic(name: str, order: str) -> Peer:
    return Peer(
        [lambda x: getattr(x, name)(-1)],
        worth_compiling=False,
        arguments=lambda t: t | {"statistic": name, "order": order},
    )


REDUCE = replace(
    _statistic("mean", "stock"),
    variants={"variance": _statistic("var", "fixed"), "columns": _statistic("sum", "stock")},
)
