"""The comparison with the peers: its arithmetic, its page, and its refusal of wrong outputs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LASTBIT_BUILD", ROOT / "build"))
sys.path.insert(0, str(ROOT))

from tools.bench.peers import tables  # noqa: E402
from tools.bench.peers.rows import Figures, PeerRow  # noqa: E402

needs_module = pytest.mark.skipif(
    not list(BUILD.glob("python/lastbit_peers*")), reason="the target lastbit-peers is not built"
)


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_each_peer_meets_lastbit_from_its_own_language_and_losses_are_bold():
    seconds = {"python": 4e-6, "eager": 32e-6, "compiled": 8e-6, "cpp": 2e-6, "ggml": 1e-6}
    loss = PeerRow("swiglu", "", "decode", "f32", "portable", "avx2", seconds)
    win = PeerRow("swiglu", "", "decode", "bf16", "", "avx2", {"python": 1e-6, "eager": 2e-6})
    sections = tables.sections(Figures("", peers={row.key: row for row in (loss, win)}))
    assert "| 8.0 | **0.50** |" in sections["decode peers"]
    assert "| `portable` | 4.0 | 1.0 | 1 of 2 |" in sections["summary"]


def test_onnx_runtime_meets_the_python_call_and_can_be_the_fastest():
    seconds = {"python": 4e-6, "eager": 8e-6, "onnxruntime": 1e-6, "cpp": 1e-6, "ggml": 1e-6}
    row = PeerRow("softmax", "", "decode", "f32", "", "avx2", seconds)
    table = tables.sections(Figures("", peers={row.key: row}))["decode peers"]
    assert "| lastbit | Eager | ONNX Runtime | lastbit, C++ | ggml |" in table
    assert "| 4.00 µs | 8.00 µs | 1.00 µs | 1.00 µs | 1.00 µs | 2.0 | **0.25** |" in table


def test_an_operation_that_is_portable_by_default_counts_in_both_lines():
    def timed(op, math, eager):
        return PeerRow(op, "", "decode", "f32", math, "avx2", {"python": 1, "eager": eager})

    scan = timed("selective_scan", "portable", 8)
    rows = scan, timed("swiglu", "portable", 2), timed("swiglu", "cuda_fast", 0.5)
    sections = tables.sections(Figures("", peers={row.key: row for row in rows}))
    assert "| `portable` | 4.0 | 4.0 | 0 of 2 |" in sections["summary"]
    assert "| The GPU's | 2.0 | 2.0 | 1 of 2 |" in sections["summary"]
    assert "| swiglu | 2.0 | 2.0 | 0 of 1 |" in sections["operations"]


@needs_module
def test_one_command_verifies_times_and_writes_the_page(tmp_path):
    pytest.importorskip("matplotlib")
    tiny = ("--json", "--op", "residual", "--variant", "fixed cost", "--time", "0")
    target = json.loads(subprocess.check_output([BUILD / "bin/lastbit-bench", *tiny]))[0]["target"]
    done = python(
        *("-m", "tools.bench.peers", "--build", BUILD, "--output", tmp_path, "--target", target),
        *("--size", "cache,decode", "--dtype", "f32", "--without", "compiled", "--time", "0"),
    )
    assert done.returncode == 0, done.stderr
    figures = Figures.load(tmp_path / "performance.json")
    timed = {row.op for row in figures.peers.values()}
    in_llama_cpp = {"quantized_matmul", "expert_matmul"}  # Their peer is tools.bench.llama's.
    assert timed == {row.op for row in figures.limits.values()} - in_llama_cpp
    with_onnx = {row.op for row in figures.peers.values() if "onnxruntime" in row.seconds}
    assert {"causal_conv1d_update", "gated_delta_rule", "matmul", "rope"} <= with_onnx
    assert (
        "| causal_conv1d_update B32 | f32 portable |"
        in (tmp_path / "performance-rows.md").read_text()
    )
    assert "gated_delta_rule" in (tmp_path / "performance.svg").read_text()


WRONG_EAGER = "import torch; torch.Tensor.softmax = torch.Tensor.log_softmax"
WRONG_ONNX = (
    "from tools.ops import peer; node = peer.Node;"
    "peer.Node = lambda op, *names: node('LogSoftmax', *names)"
)
UNINSTALL_ONNX = "sys.modules.update(onnx=None, onnxruntime=None)"


@needs_module
@pytest.mark.parametrize(
    ("who", "fault", "without"),
    [
        ("eager", f"{WRONG_EAGER}; {UNINSTALL_ONNX}", ["onnxruntime"]),
        ("onnxruntime", WRONG_ONNX, []),
    ],
    ids=["eager, without ONNX Runtime installed", "onnxruntime"],
)
def test_a_peer_with_a_wrong_output_is_not_timed(tmp_path, who, fault, without):
    program = f"import sys; {fault}; from tools.bench.peers.__main__ import main; sys.exit(main())"
    done = python(
        *("-c", program, "--build", BUILD, "--output", tmp_path, "--target", "best"),
        *("--op", "softmax", "--size", "decode", "--dtype", "f32", "--steps", "peers"),
        *("--without", "compiled", *without),
    )
    assert done.returncode == 1
    assert f"softmax decode f32: {who}: an output is off" in done.stderr
    assert not Figures.load(tmp_path / "performance.json").peers
