import functools
import os
import pathlib
import subprocess
import sys

import ml_dtypes
import pytest
import torch
from torch.utils._pytree import tree_leaves

import lastbit

ROOT = pathlib.Path(__file__).resolve().parents[2]
CASES = ROOT / "tests" / "data" / "cases"
RECORDINGS = ROOT / "tests" / "data" / "pytorch"

SETTINGS = [{"backend": "scalar"}, *({"target": target} for target in lastbit.targets())]
each_setting = pytest.mark.parametrize("setting", SETTINGS, ids=lambda s: next(iter(s.values())))
MODES = {
    "reproducible": lastbit.reproducible,
    "as_gpu": lastbit.as_gpu,
    "stock": functools.partial(lastbit.as_gpu, stock=True),
}
each_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
downloads = pytest.mark.skipif(
    not os.environ.get("LASTBIT_CHECKPOINTS"), reason="LASTBIT_CHECKPOINTS=1 downloads real models"
)


def to_numpy(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def assert_same_bits(actual, expected):
    """Of two tensors, or two nests of them. Independent of lastbit.testing."""
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if ours is None or theirs is None:
            assert ours is theirs
            continue
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        bits = torch.int16 if ours.element_size() == 2 else torch.int32
        assert torch.equal(ours.detach().cpu().view(bits), theirs.detach().cpu().view(bits))


def run_python(source, **variables):
    subprocess.run([sys.executable, "-c", source], check=True, env=os.environ | variables)


def added_megabytes(setup, statement):
    """How far the statement raises the peak memory of a fresh process."""
    source = f"""
import pathlib, re, torch, torch.nn.functional as F, lastbit
def kilobytes(name):
    return int(re.search(name + r":\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
with lastbit.as_gpu():
    torch.ones(2, 8).exp().sum(0)
{setup}
pathlib.Path("/proc/self/clear_refs").write_text("5")
before = kilobytes("VmRSS")
{statement}
print((kilobytes("VmHWM") - before) / 1024)
"""
    return float(subprocess.check_output([sys.executable, "-c", source]))
