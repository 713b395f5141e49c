"""Runs a peer's ONNX graph on ONNX Runtime's CPU provider, with every buffer bound beforehand."""

import os
from functools import partial
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or the library uploads events, from when it loads.

import onnxruntime  # type: ignore[import-untyped]
import torch
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper
from tools.ops.peer import Node, Onnx, Tensors

VERSION: str = onnxruntime.__version__
OPSETS = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
TYPES = {
    torch.float32: TensorProto.FLOAT,
    torch.float16: TensorProto.FLOAT16,
    torch.bfloat16: TensorProto.BFLOAT16,
    torch.int32: TensorProto.INT32,
    torch.int64: TensorProto.INT64,
}
#: Long enough to stay awake from call to call, and short enough to wait for after a turn.
SPIN_MICROSECONDS = 1000


def _described(tensors: Tensors) -> list[ValueInfoProto]:
    return [helper.make_tensor_value_info(n, TYPES[x.dtype], x.shape) for n, x in tensors.items()]


def _constant(name: str, x: torch.Tensor) -> TensorProto:
    data = x.contiguous().flatten().view(torch.uint8).numpy().tobytes()
    return TensorProto(name=name, data_type=TYPES[x.dtype], dims=x.shape, raw_data=data)


def _model(form: Onnx) -> ModelProto:
    def translated(node: Node) -> NodeProto:
        domain, _, op = node.op.rpartition(".")
        attributes: dict[str, Any] = {
            name: TYPES[value] if isinstance(value, torch.dtype) else value
            for name, value in node.attributes.items()
        }
        return helper.make_node(op, node.inputs, node.outputs, domain=domain, **attributes)

    nodes = [translated(node) for node in form.nodes]
    graph = helper.make_graph(nodes, "peer", _described(form.inputs), _described(form.outputs))
    graph.initializer.extend(_constant(name, x) for name, x in form.constants.items())
    oldest = helper.find_min_ir_version_for(OPSETS, ignore_unknown=True)
    return helper.make_model(graph, opset_imports=OPSETS, ir_version=oldest)


class Session:
    """`run` fills `outputs`."""

    def __init__(self, form: Onnx, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry(
            "session.intra_op.spin_duration_us", str(SPIN_MICROSECONDS)
        )
        model = _model(form).SerializeToString()
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        binding = session.io_binding()
        # The binding has only the addresses of these.
        self.inputs = {name: x.contiguous() for name, x in form.inputs.items()}
        self.outputs = {name: x.new_full(x.shape, torch.nan) for name, x in form.outputs.items()}
        for bind, tensors in (
            (binding.bind_input, self.inputs),
            (binding.bind_output, self.outputs),
        ):
            for name, x in tensors.items():
                bind(name, "cpu", 0, TYPES[x.dtype], x.shape, x.data_ptr())
        self.run = partial(session.run_with_iobinding, binding)
