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

from python.bench.peers import tables  # noqa: E402
from python.bench.peers.rows import Figures, PeerRow  # noqa: E402

needs_module = pytest.mark.skipif(
    not list(BUILD.glob("python/lastbit_peers*")), reason="the target lastbit-peers is not built"
)


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("name", ["performance.md", "performance-rows.md", "../README.md"])
def test_the_pages_show_the_recorded_figures(name):
    page = (ROOT / "docs" / name).read_text()
    assert tables.refreshed(page, Figures.load(ROOT / "docs/performance.json")) == page


def test_each_peer_meets_lastbit_from_its_own_language_and_losses_are_bold():
    seconds = {"python": 4e-6, "eager": 32e-6, "compiled": 8e-6, "cpp": 2e-6, "ggml": 1e-6}
    loss = PeerRow("swiglu", "", "decode", "f32", "portable", "avx2", seconds)
    win = PeerRow("swiglu", "", "decode", "bf16", "", "avx2", {"python": 1e-6, "eager": 2e-6})
    sections = tables.sections(Figures("", peers={row.key: row for row in (loss, win)}))
    assert "| 8.0 | **0.50** |" in sections["decode peers"]
    assert "| `portable` | 4.0 | 1.0 | 1 of 2 |" in sections["summary"]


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
    assert len(timed) == 21 and {"swiglu", "selective_scan", "rope", "softmax"} <= timed
    assert (
        "| causal_conv1d_update B32 | f32 portable |"
        in (tmp_path / "performance-rows.md").read_text()
    )
    assert "gated_delta_rule" in (tmp_path / "performance.svg").read_text()


@needs_module
def test_a_peer_with_a_wrong_output_is_not_timed(tmp_path):
    forget_the_scale = (
        "import sys, torch; torch.addcmul = lambda residual, branch, scale: residual + branch;"
        "from python.bench.peers.__main__ import main; sys.exit(main())"
    )
    done = python(
        *("-c", forget_the_scale, "--build", BUILD, "--output", tmp_path, "--target", "best"),
        *("--op", "residual", "--size", "decode", "--without", "compiled", "--steps", "peers"),
    )
    assert done.returncode == 1
    assert "residual decode bf16: eager: an output is off" in done.stderr
    assert not Figures.load(tmp_path / "performance.json").peers
