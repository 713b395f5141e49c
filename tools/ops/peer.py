"""How other libraries compute an operation, as a careful user writes it.

FAMILY/peers.py has a `Peer` named after each operation, in capitals. A form's parameters are named
as lastbit's tensors are. It may round less often than lastbit does, may return a fresh tensor where
lastbit works in place, and is free to choose its output's layout.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

Tensors = dict[str, Tensor]
Function = Callable[..., Any]

ALL_DTYPES = ("bf16", "f16", "f32")


@dataclass
class Ggml:
    """The inputs of a graph in ggml_graph.cpp, in the layouts that suit it."""

    inputs: list[Tensor]
    #: Turns the graph's outputs into lastbit's.
    results: Callable[[list[Tensor]], list[Tensor]] = list
    #: The graph's name, unless it is the operation's.
    graph: str = ""


class Node:
    """An ONNX operator, after its domain if it has one. An empty name omits an argument."""

    def __init__(self, op: str, inputs: list[str], outputs: list[str], **attributes: Any) -> None:
        self.op, self.inputs, self.outputs, self.attributes = op, inputs, outputs, attributes


@dataclass
class Onnx:
    """A graph for ONNX Runtime. Its inputs are made contiguous outside the timing."""

    nodes: list[Node]
    inputs: Tensors
    #: Tensors with the outputs' shapes and dtypes, which are not written.
    outputs: Tensors
    #: The model's own weights, which ONNX Runtime may convert or repack as it loads them.
    constants: Tensors = field(default_factory=dict)
    #: Turns the graph's outputs into lastbit's.
    results: Callable[[list[Tensor]], list[Tensor]] = list


def one_node(node: Node, weights: Sequence[str] = ()) -> Callable[[Tensors], list[Onnx]]:
    """A graph on the workload's own tensors, whose outputs are like its first input."""

    def graphs(t: Tensors) -> list[Onnx]:
        inputs = {name: t[name] for name in node.inputs if name not in weights}
        outputs = {name: t[node.inputs[0]] for name in node.outputs if name}
        return [Onnx([node], inputs, outputs, {name: t[name] for name in weights})]

    return graphs


@dataclass
class Peer:
    #: The fastest of these counts.
    eager: Sequence[Function]
    #: The form that compiles best, unless that is the first.
    compiled: Function | None = None
    #: False where one fused library call leaves `torch.compile` nothing to do.
    worth_compiling: bool = True
    #: Of a scan: the loop over chunks, and its step, which alone is compiled.
    prefill: tuple[Function, Function] | None = None
    #: What the forms get besides the workload's tensors, outside the timing.
    given: Callable[[Tensors], Tensors] = dict
    #: The outputs that the forms return, where they are not all of lastbit's in order.
    outputs: Sequence[str] = ()
    #: lastbit's own Python function, unless it has the operation's name, and its arguments.
    function: str = ""
    arguments: Callable[[Tensors], dict[str, Any]] = dict
    ggml: Callable[[Tensors], Ggml] = lambda tensors: Ggml([*tensors.values()])
    ggml_dtypes: Sequence[str] = ()
    #: The fastest of these graphs counts, in the dtypes that ONNX Runtime has CPU kernels for.
    onnx: Callable[[Tensors], list[Onnx]] = lambda tensors: []
    onnx_dtypes: Sequence[str] = ()
    #: For the benchmark's variants that compute something else.
    variants: dict[str, "Peer"] = field(default_factory=dict)
