"""An ONNX model with random weights: layers of Gated DeltaNet, and every fourth of attention.

It takes `x` and each layer's `past.*`, and gives `y` and each layer's `present.*`.
"""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

Arrays = dict[str, NDArray[Any]]
MICROSOFT = "com.microsoft"
CONV_WIDTH = 4


@dataclasses.dataclass(frozen=True)
class Sizes:
    layers: int
    hidden: int
    heads: int
    head: int
    mlp: int


def model_of(
    nodes: list[NodeProto], inputs: Arrays, outputs: dict[str, int], weights: Arrays | None = None
) -> ModelProto:
    """With the types of `inputs` and the ONNX types in `outputs`, and any shapes."""
    types = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in inputs.items()}
    ends = [
        [helper.make_tensor_value_info(name, kind, None) for name, kind in side.items()]
        for side in (types, outputs)
    ]
    constants = [numpy_helper.from_array(x, name) for name, x in (weights or {}).items()]
    graph = helper.make_graph(nodes, "model", ends[0], ends[1], constants)
    opsets = [helper.make_opsetid("", 27)]
    if any(node.domain == MICROSOFT for node in nodes):
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid(MICROSOFT, 1)]
    oldest = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
    return helper.make_model(graph, opset_imports=opsets, ir_version=oldest)


class Hybrid:
    """`domain` is that of the two operators: `MICROSOFT`, or "" for the standard's."""

    def __init__(self, sizes: Sizes, domain: str, batch: int = 1) -> None:
        self.sizes, self.domain, self.batch = sizes, domain, batch
        self.empty_cache: Arrays = {}
        self._random = np.random.default_rng(0)
        self._nodes: list[NodeProto] = []
        self._weights: Arrays = {}
        x = "x"
        for layer in range(sizes.layers):
            mixer = self._attention if layer % 4 == 3 else self._delta_net
            x = self._node("Add", x, mixer(self._norm(x), layer))
            x = self._node("Add", x, self._mlp(self._norm(x)))
        self._nodes.append(helper.make_node("Softmax", [x], ["probabilities"]))
        self._nodes.append(helper.make_node("Identity", [x], ["y"]))
        states = [name.replace("past", "present") for name in self.empty_cache]
        outputs: dict[str, int] = dict.fromkeys(["y", "probabilities", *states], TensorProto.FLOAT)
        inputs = {"x": self.tokens(1)} | self.empty_cache
        self.model = model_of(self._nodes, inputs, outputs, self._weights)

    def tokens(self, length: int) -> NDArray[np.float32]:
        return self._random.standard_normal((self.batch, length, self.sizes.hidden), np.float32)

    def _node(self, op: str, *inputs: str, states: tuple[str, ...] = (), **attributes: Any) -> str:
        outputs = [f"{op}.{len(self._nodes)}", *(x.replace("past", "present") for x in states)]
        self._nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs[0]

    def _constant(self, values: NDArray[Any]) -> str:
        name = f"constant.{len(self._weights)}"
        self._weights[name] = values
        return name

    def _weight(self, *shape: int, terms: int) -> str:
        return self._constant(self._random.standard_normal(shape, np.float32) / terms**0.5)

    def _state(self, name: str, layer: int, *shape: int) -> str:
        self.empty_cache[f"past.{layer}.{name}"] = np.zeros((self.batch, *shape), np.float32)
        return f"past.{layer}.{name}"

    def _linear(self, x: str, terms: int, columns: int) -> str:
        return self._node("MatMul", x, self._weight(terms, columns, terms=terms))

    def _norm(self, x: str) -> str:
        weight = self._constant(np.ones(self.sizes.hidden, np.float32))
        return self._node("RMSNormalization", x, weight)

    def _gated(self, x: str, gate: str) -> str:
        return self._node("Mul", x, self._node("Mul", gate, self._node("Sigmoid", gate)))

    def _mlp(self, x: str) -> str:
        hidden, wide = self.sizes.hidden, self.sizes.mlp
        inner = self._gated(self._linear(x, hidden, wide), self._linear(x, hidden, wide))
        return self._linear(inner, wide, hidden)

    def _unit_heads(self, x: str) -> str:
        heads = self._node("Reshape", x, self._constant(np.array([0, 0, -1, self.sizes.head])))
        unit = self._node("LpNormalization", heads)
        return self._node("Reshape", unit, self._constant(np.array([0, 0, -1])))

    def _delta_net(self, x: str, layer: int) -> str:
        _, hidden, heads, head, _ = dataclasses.astuple(self.sizes)
        width = heads * head
        frames = self._state("conv", layer, 3 * width, CONV_WIDTH - 1)
        mixed = self._node(
            "CausalConvWithState",
            self._node("Transpose", self._linear(x, hidden, 3 * width), perm=[0, 2, 1]),
            self._weight(3 * width, 1, CONV_WIDTH, terms=CONV_WIDTH),
            "",
            frames,
            states=(frames,),
            domain=self.domain,
            activation="silu",
        )
        q, k, v = parts = [f"{name}.{layer}" for name in "qkv"]
        by_time = self._node("Transpose", mixed, perm=[0, 2, 1])
        self._nodes.append(helper.make_node("Split", [by_time], parts, axis=2, num_outputs=3))
        rate = self._constant(-self._random.uniform(0.01, 0.5, heads).astype(np.float32))
        state = self._state("scan", layer, heads, head, head)
        read = self._node(
            "LinearAttention",
            *(self._unit_heads(q), self._unit_heads(k), v, state),
            self._node("Mul", self._node("Softplus", self._linear(x, hidden, heads)), rate),
            self._node("Sigmoid", self._linear(x, hidden, heads)),
            states=(state,),
            domain=self.domain,
            q_num_heads=heads,
            kv_num_heads=heads,
        )
        return self._linear(self._gated(read, self._linear(x, hidden, width)), width, hidden)

    def _attention(self, x: str, layer: int) -> str:
        _, hidden, heads, head, _ = dataclasses.astuple(self.sizes)
        cache = tuple(self._state(name, layer, heads, 0, head) for name in ("key", "value"))
        read = self._node(
            "Attention",
            *(self._linear(x, hidden, heads * head) for _ in "qkv"),
            *("", *cache),
            states=cache,
            is_causal=1,
            q_num_heads=heads,
            kv_num_heads=heads,
        )
        return self._linear(read, heads * head, hidden)
