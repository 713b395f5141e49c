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
