"""What the backend cannot vouch for is refused by name, and never computed elsewhere in silence."""

import subprocess

import pytest
from catalogue import REFUSED, path
from schedules import at_once, holes
from session import Refused, Session
from tools.bench.llama.programs import LASTBIT, STOCK

BRIEFLY = ("-p", 8, "-n", 2, "-r", 1, "-t", 1)


@pytest.mark.parametrize("name", REFUSED)
def test_a_model_is_refused_with_the_reason(name):
    with pytest.raises(Refused, match=f"lastbit: refused .*{REFUSED[name]}"):
        with Session(LASTBIT, path(name)) as session:
            session.run(at_once, 40)
            session.run(holes, 40)


@pytest.mark.parametrize(
    "flags",
    ["-ngl 1", "-ngl 2", "-nkvo 1", "--no-host 1", "-sm tensor", "-ctk q4_0 -ctv q4_0"],
)
def test_a_run_that_leaves_the_backend_needs_permission(flags):
    arguments = ("llama-bench", "-m", path("qwen3moe-moe"), *BRIEFLY, *flags.split())
    refused = LASTBIT.attempt(*arguments)
    assert refused.returncode == 1 and "lastbit: refused" in refused.stderr, refused.stderr
    allowed = LASTBIT.having(LASTBIT_ALLOW_FALLBACK="1").run(*arguments)
    assert "lastbit: no promise" in allowed.stderr


def test_a_state_that_stock_saved_is_refused():
    with Session(STOCK, path("llama-dense")) as stock:
        stock.run(at_once, 20)
        stock.ask("save-file", 0, stock.file)
        with pytest.raises(Refused), Session(LASTBIT, path("llama-dense")) as session:
            session.open()
            session.ask("load-file", 0, stock.file)
            session.feed(20, 21)


@pytest.mark.parametrize(
    "other",
    [
        'const char* ggml_version(void) { return "0.9.4"; }',
        'const char* ggml_op_name(int op) { return "NONE"; }',
        "unsigned long ggml_tensor_overhead(void) { return 352; }",
    ],
)
def test_the_backend_does_not_load_into_another_ggml(other, tmp_path):
    library = tmp_path / "other.so"
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(compiler, input=other, text=True, check=True)
    engine = LASTBIT.having(LD_PRELOAD=str(library))
    done = engine.attempt("llama-bench", "-m", path("llama-dense"), *BRIEFLY)
    assert done.returncode == 1 and "lastbit: not loaded" in done.stderr, done.stderr


def test_a_truncated_file_is_refused(tmp_path):
    model = tmp_path / "short.gguf"
    model.write_bytes(path("qwen3moe-moe.Q4_0").read_bytes()[:-1000])
    done = LASTBIT.attempt("llama-digests", model)
    assert done.returncode == 1 and "not within the file bounds" in done.stderr, done.stderr
