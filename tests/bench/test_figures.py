"""The manual's tables, the command that refreshes them, and the comparison of two builds."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from tools.bench import builds, pages, turns
from tools.bench.__main__ import SECTIONS

BUILD = Path(os.environ.get("LASTBIT_BUILD", pages.ROOT / "build"))
BENCH = BUILD / "bin/lastbit-bench"
needs_bench = pytest.mark.skipif(not BENCH.exists(), reason="lastbit-bench is not built")


def run(module, *arguments):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, cwd=pages.ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("path", pages.PAGES, ids=lambda path: path.name)
def test_the_pages_show_the_recorded_figures(path):
    assert pages.refreshed(path.read_text()) == path.read_text()


def test_each_section_has_data_and_stands_once():
    assert {*pages.load_tables(), "peers"} == {*SECTIONS}
    text = "".join(path.read_text() for path in pages.PAGES)
    assert [name for name in pages.load_tables() if text.count(f"<!-- {name} -->") != 1] == []


def test_a_changed_figure_is_noticed():
    page = (pages.ROOT / "docs/performance.md").read_text()
    changed = re.sub(r"(<!-- threads -->.*?) ms", r"\g<1>9 ms", page, count=1, flags=re.DOTALL)
    assert changed != page and pages.refreshed(changed) == page


def test_every_row_is_written_on_demand():
    page = run("tools.bench", "--rows").stdout
    assert "| causal_conv1d_update B32 | f32 portable |" in page
    assert "AVX2: speedup |" in page


def test_a_printed_table_is_read_with_its_software():
    table = turns.markdown(["", "b"], ["c"], [["x", "", "1 µs"]])
    read = pages.Table.read(f"noise\nWith A 1\n\n{table}\n", "run", "a CPU")
    assert read.markdown() == f"{table}\n\nMeasured by `run` on a CPU, with A 1."


@needs_bench
def test_a_smoke_run_measures_and_keeps_nothing():
    before = pages.TABLES.read_text()
    done = run("tools.bench", "awkward", "--smoke", "--build", BUILD)
    assert re.search(r"\| [\d.]+ \| \d+ of \d+ \|", done.stdout), done.stderr
    assert pages.TABLES.read_text() == before


def test_contenders_take_turns_after_one_that_is_dropped():
    count = itertools.count().__next__
    assert turns.in_turns({"a": count, "b": count}, 2) == {"a": [2, 4], "b": [3, 5]}


def test_a_row_is_slower_only_if_every_look_says_so():
    assert builds.compare(lambda: 1, iter([2, 1, 9, 1]).__next__, 1.05) == (1, 1)
    assert builds.compare(lambda: 1, iter([2] * 4 + [1] * 7).__next__, 1.05) == (1, 1)
    assert builds.compare(lambda: 1, iter([2] * 11).__next__, 1.05) == (1, 2)


@needs_bench
def test_two_builds_are_compared_row_by_row(tmp_path):
    slow = tmp_path / "slow"
    slow.write_text(f"""#!/bin/sh
case "$*" in *'fixed cost'*) time=1000;; *) time=1e-12;; esac
'{BENCH}' "$@" | sed "s/\\"seconds\\": .*,/\\"seconds\\": $time,/"
""")
    slow.chmod(0o755)
    rows = ("--op", "swiglu", "--size", "decode", "--time", "0")
    done = run("tools.bench.builds", BENCH, slow, *rows)
    assert done.returncode == 1, done.stderr
    assert "| swiglu fixed cost decode bf16 cuda_fast |" in done.stdout
    assert "1 of 6 rows are more than 5% slower" in done.stdout
    assert run("tools.bench.builds", BENCH, slow, *rows, "--dtype", "f32").returncode == 0
