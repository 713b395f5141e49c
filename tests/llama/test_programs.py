"""llama.cpp's own programs and test suites, on the backend."""

import re

import pytest
from catalogue import RUNNING, TINY_SHARE, path
from tools.bench.llama.programs import LASTBIT, Engine

#: The suites name their device with a flag of their own.
SUITES = Engine(flags=("-b", "lastbit"))


def test_a_chat():
    question = ("-p", "What is the capital of France?", "--single-turn", "--temp", 0, "-n", 16)
    done = LASTBIT.run("llama-cli", "-m", path("smollm2-Q8_0"), "-t", 1, *question)
    assert "Paris" in done.stdout


@pytest.mark.parametrize(
    "operations",
    [
        pytest.param(
            ("-o", "RMS_NORM,SWIGLU,SET_ROWS,SSM_CONV", "-p", "^(?!.*\\d{4})"), id="share"
        ),
        pytest.param((), id="all", marks=pytest.mark.whole),
    ],
)
def test_backend_ops(operations):
    printed = SUITES.run("test-backend-ops", *operations).stdout
    ((passed, total),) = re.findall(r"(\d+)/(\d+) tests passed", printed)
    assert int(passed) == int(total) > 100


@pytest.mark.parametrize(
    "names",
    [
        pytest.param(TINY_SHARE, id="share"),
        pytest.param(RUNNING, id="all", marks=pytest.mark.whole),
    ],
)
def test_llama_archs(names):
    architectures = sorted({name.rpartition("-")[0] for name in names})
    done = SUITES.run("test-llama-archs", "--seed", 1, "--arch", f"^({'|'.join(architectures)})$")
    (passed,) = re.findall(r"all (\d+) test\(s\) passed", done.stdout + done.stderr)
    assert int(passed) >= len(names)
