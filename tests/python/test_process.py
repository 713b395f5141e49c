"""Living in one process with Python's threads and with PyTorch."""

import sys
import threading

import numpy as np
import pytest
import torch

import lastbit
from support import ROOT, assert_same_bits, run_python

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_the_package_has_the_librarys_version():
    assert f'version = "{lastbit.__version__}"' in (ROOT / "pyproject.toml").read_text()


def test_numpy_users_need_no_pytorch():
    run_python(
        "import sys; sys.modules['torch'] = None\n"
        "import numpy as np, lastbit\n"
        "y = lastbit.swiglu(np.array([0, 1], np.float32))\n"
        "lastbit.testing.assert_equal(y, np.zeros(1, np.float32))"
    )


@linux_only
@pytest.mark.parametrize("imports", ["lastbit, torch", "torch, lastbit"])
def test_pytorchs_thread_count_and_its_openmp_threads_are_used(imports):
    run_python(f"""
import os, {imports}
def count(): return len(os.listdir('/proc/self/task'))
torch.set_num_threads(1)
x = torch.ones(512, 8192)
alone = count()
expected = lastbit.swiglu(x)
assert count() == alone
torch.set_num_threads(3)
before = count()
y = lastbit.swiglu(x)
assert count() == before + 2
assert torch.equal(y, expected) and (x + 1).sum() > 0
assert count() == before + 2
if os.fork() == 0:
    os._exit(lastbit.swiglu(x).numpy().tobytes() != expected.numpy().tobytes())
assert os.wait()[1] == 0
""")


def test_a_pytorch_without_the_dlpack_exchange_api_works_too():
    run_python(
        "import torch, lastbit; torch.Tensor.__dlpack_c_exchange_api__ = None\n"
        "x = torch.randn(9, 5)[1:].T\n"
        "assert (lastbit.swiglu(x).numpy() == lastbit.swiglu(x.numpy())).all()"
    )


def test_another_thread_runs_during_a_call():
    x = np.ones((2048, 2048), np.float32)
    out = np.zeros((2048, 1024), np.float32)

    def work():
        with lastbit.using(backend="scalar", threads=1):
            lastbit.swiglu(x, out=out)

    # Only a thread that runs meanwhile can see the first value written and the last not yet.
    seen = False
    for _ in range(20):
        out[:] = 0
        worker = threading.Thread(target=work)
        worker.start()
        while worker.is_alive():
            seen = seen or (out[0, 0] != 0 and out[-1, -1] == 0)
        if seen:
            break
    assert seen


def test_no_setting_changes_a_bit():
    x = torch.randn(300, 2048) * torch.logspace(-42, 1, 2048)
    with lastbit.using(backend="scalar", threads=1):
        expected = lastbit.swiglu(x)
    torch.set_flush_denormal(True)
    try:
        for target in ["best", *lastbit.targets()]:
            with lastbit.using(target=target, threads=3):
                assert_same_bits(lastbit.swiglu(x), expected)
    finally:
        torch.set_flush_denormal(False)


def test_settings_reach_the_library_and_end_with_their_block():
    absent = next(name for name in ("neon", "avx2") if name not in lastbit.targets())
    with lastbit.using(target=absent), pytest.raises(RuntimeError, match=f"target: .*{absent}"):
        lastbit.swiglu(torch.ones(2))
    assert lastbit.swiglu(torch.zeros(2)).item() == 0


@linux_only
@pytest.mark.parametrize("threads, most", [(2, 2), (4096, 32)])
def test_no_more_threads_start_than_were_asked_for_or_can_work(threads, most):
    source = f"""
import os, numpy as np, lastbit
x = np.ones((4096, 4096), np.float32)
before = len(os.listdir('/proc/self/task'))
with lastbit.using(threads={threads}):
    lastbit.swiglu(x)
assert 0 < len(os.listdir('/proc/self/task')) - before < max({most}, min({threads}, os.cpu_count()))
"""
    run_python(source, OMP_NUM_THREADS="32")


@pytest.mark.parametrize(
    "call",
    [
        "lastbit.swiglu(x)",
        "lastbit.testing.compare(x, x)",
        "lastbit.swiglu(tensor, out=result)",
    ],
)
def test_the_interpreter_exits_while_a_daemon_thread_is_in_a_call(call):
    run_python(f"""
import threading, time, numpy as np, lastbit
x = np.ones((512, 4096), np.float32)
if "tensor" in "{call}":
    import torch
    tensor = torch.from_numpy(x)
    result = torch.empty(512, 2048)  # PyTorch itself aborts if it is allocating at that moment.
class SlowExit:
    def __del__(self, sleep=time.sleep): sleep(0.3)
def work():
    while True:
        {call}
        started.set()
started = threading.Event()
threading.Thread(target=work, daemon=True).start()
started.wait()
import sys; sys.modules['slow'] = SlowExit()
""")


def test_a_small_call_lets_no_other_thread_run():
    run_python("""
import sys, threading, torch, lastbit
x, result = torch.ones(4, 64), torch.empty(4, 32)
lastbit.swiglu(x, out=result)
sys.setswitchinterval(1000)  # Only a release of the GIL now lets the other thread in.
go, ran = threading.Event(), []
threading.Thread(target=lambda: ran.append(go.wait())).start()
go.set()
for _ in range(100_000):
    lastbit.swiglu(x, out=result)
assert not ran
""")


@pytest.mark.parametrize("imports", ["lastbit, torch", "torch, lastbit"])
def test_an_exported_program_loads_in_a_fresh_process(imports, tmp_path):
    class Layer(torch.nn.Module):
        def forward(self, x):
            return lastbit.swiglu(x)

    torch.export.save(torch.export.export(Layer(), (torch.ones(2, 8),)), tmp_path / "layer.pt2")
    run_python(f"""
import {imports}
x = torch.randn(2, 8)
program = torch.export.load({str(tmp_path / "layer.pt2")!r})
assert torch.equal(program.module()(x), lastbit.swiglu(x))
""")


@pytest.mark.parametrize(
    "module", ["compat.causal_conv1d", "transformers._patch", "_torch.operators"]
)
def test_a_submodule_may_be_what_first_imports_pytorch(module):
    run_python(
        f"import lastbit.{module}, torch; torch.ops.lastbit.swiglu", PYTHONWARNINGS="error:lastbit"
    )
