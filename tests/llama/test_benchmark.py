"""The benchmark runs, with the models that it draws."""

import subprocess
import sys

import pytest
from schedules import at_once
from session import Session
from tools.bench.llama import models
from tools.bench.llama.architectures import ARCHITECTURES
from tools.bench.llama.programs import BIN, LASTBIT, ROOT
from tools.bench.pages import Table


def measure(*arguments):
    command = [sys.executable, "-m", "tools.bench.llama", *arguments, "--threads", "1"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    table = Table.read(done.stdout, "", "")
    return table.numbers, [float(x) for x in table.rows[0][len(table.names) :]], done.stderr


def test_a_row_of_speeds_beside_a_peer():
    row = ("--model", "moe", "--format", "Q4_0", "--rounds", "1")
    header, figures, verdicts = measure("speed", *row, "--peer", f"twin={BIN}/llama-bench")
    assert header[:4] == ["Prefill: stock", "Prefill: lastbit", "x stock", "x twin"]
    assert figures[2] == pytest.approx(figures[1] / figures[0], rel=0.05)
    assert "Prefill over stock: target 2 in each row" in verdicts


@pytest.mark.whole
@pytest.mark.parametrize("table", ["sequences", "avx2", "memory"])
def test_a_row_of_another_table(table):
    assert min(measure(table, "--model", "moe", "--format", "Q4_0")[1]) > 0


@pytest.mark.whole
def test_quality_is_stocks():
    _, (stock, lastbit), _ = measure("quality", "--format", "Q4_K_M")
    assert 0 < lastbit <= 1.05 * stock


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_drawn_model_gives_logits(name):
    with Session(LASTBIT, models.get(name, "Q4_K_M")) as session:
        assert len(set(dict(session.run(at_once, 4)).values())) == 4
