"""Times ONNX Runtime with and without lastbit's operators, in turns, and prints a Markdown table.

The sizes are about those of Qwen3.5-0.8B, with four layers. Times are medians.
"""

import argparse
import os
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or the library uploads events, from when it loads.

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from onnx import ModelProto, TensorProto, helper

import lastbit

from .onnx_hybrid import CONV_WIDTH, MICROSOFT, Arrays, Hybrid, Sizes, model_of
from .turns import duration, in_turns, markdown, medians, timed

SIZES = Sizes(layers=4, hidden=1024, heads=16, head=128, mlp=3584)
LENGTHS = (512, 1)
PROVIDER = "LastbitExecutionProvider"
Row = tuple[str, ModelProto, Arrays]


def providers(with_lastbit: bool) -> list[str]:
    if PROVIDER not in onnxruntime.get_available_providers():
        onnxruntime.register_execution_provider_library("lastbit", lastbit.onnxruntime_library())
    return [PROVIDER] * with_lastbit + ["CPUExecutionProvider"]


def session_of(model: ModelProto, with_lastbit: bool, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # The threads of the session that waits for its turn must not spin.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers(with_lastbit), enable_fallback=False
    )


def one_node(op: str, inputs: Arrays, names: list[str], **attributes: Any) -> ModelProto:
    node = helper.make_node(op, names, ["y", "state"], domain=MICROSOFT, **attributes)
    return model_of([node], inputs, dict.fromkeys(node.output, TensorProto.FLOAT))


def operator_rows(length: int) -> Iterator[Row]:
    random, heads, head = np.random.default_rng(0), SIZES.heads, SIZES.head

    def values(*shape: int) -> Any:
        return random.uniform(-1, 1, shape).astype(np.float32) / head**0.5

    for rule, decays, group in (
        ("gated_delta", heads, 1),
        ("gated_delta", heads * head, 1),
        ("gated", heads, 1),
        ("gated_delta", heads, 2),
    ):
        inputs = {"q": values(1, length, group * heads * head)}
        inputs |= {name: values(1, length, heads * head) for name in "kv"}
        inputs |= {"past": values(1, heads, head, head), "g": -abs(values(1, length, decays))}
        inputs |= {"beta": abs(values(1, length, heads))} if "delta" in rule else {}
        attributes = {"q_num_heads": group * heads, "kv_num_heads": heads, "update_rule": rule}
        name = f"`LinearAttention`, `{rule}`"
        name += ", a decay for each channel" * (decays > heads) + ", two queries a state" * (
            group > 1
        )
        yield name, one_node("LinearAttention", inputs, [*inputs], **attributes), inputs
    channels = 3 * heads * head
    inputs = {"x": values(1, channels, length), "w": values(channels, 1, CONV_WIDTH)}
    inputs |= {"past": values(1, channels, CONV_WIDTH - 1)}
    model = one_node("CausalConvWithState", inputs, ["x", "w", "", "past"], activation="silu")
    yield "`CausalConvWithState`", model, inputs


def measure(model: ModelProto, inputs: Arrays, threads: int, seconds: float) -> list[float]:
    """The engine's own time, then that with lastbit."""
    runs = [partial(session_of(model, ours, threads).run, None, inputs) for ours in (False, True)]
    stock, ours = (run() for run in runs)
    for theirs, mine in zip(stock, ours, strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=0, atol=1e-4 * abs(theirs).max())
    contenders = dict(enumerate(map(timed, runs)))
    return [*medians(in_turns(contenders, rounds=5, seconds=seconds)).values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, os.cpu_count() or 1}))
    parser.add_argument("--seconds", type=float, default=1, help="for each cell")
    args = parser.parse_args()
    titles = [f"{count} thread{'s' * (count > 1)}: stock, lastbit" for count in args.threads]
    rows = []
    hybrid = Hybrid(SIZES, MICROSOFT)
    for length in LENGTHS:
        whole = ("The whole model", hybrid.model, {"x": hybrid.tokens(length)} | hybrid.empty_cache)
        for name, model, inputs in (*operator_rows(length), whole):
            pairs = [measure(model, inputs, count, args.seconds) for count in args.threads]
            cells = [(f"{duration(a)}, {duration(b)}", f"{a / b:.2f}") for a, b in pairs]
            rows.append([name, str(length), *chain(*cells)])
    print(markdown([""], ["Tokens", *chain(*((title, "Ratio") for title in titles))], rows))


if __name__ == "__main__":
    main()
