"""Runs the command as a user does, and handles its files with the real libraries."""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

ROOT = Path(__file__).resolve().parents[2]
LASTBIT = os.path.abspath(os.environ.get("LASTBIT", ROOT / "build/bin/lastbit"))
RECORDED = ROOT / "tests/data/cases"
BF16 = np.dtype(ml_dtypes.bfloat16)
CASE = "case.safetensors"


def words(command):
    return [LASTBIT, *command.split()]


def lastbit(command, *paths, status=0, **options):
    result = subprocess.run(
        [*words(command), *map(str, paths)], capture_output=True, text=True, check=False, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def refusal(command, *paths, **options):
    return lastbit(command, *paths, status=2, **options).stderr


def reports(command, *paths, status=1):
    """The first case's tensors in the JSON report, by name."""
    case = json.loads(lastbit(f"{command} --json", *paths, status=status).stdout)["cases"][0]
    return {tensor["name"]: tensor for tensor in case["tensors"]}


def peak_memory(command, status):
    """In bytes. A child inherits its parent's peak, so a small process starts the command."""
    script = (
        "import resource, subprocess, sys;"
        "status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL);"
        "print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    output = subprocess.check_output([sys.executable, "-S", "-c", script, *words(command)])
    got, kibibytes = map(int, output.split())
    assert got == status
    return kibibytes * 1024


def load(path):
    with safetensors.safe_open(path, "numpy") as file:
        return safetensors.numpy.load_file(path), file.metadata()


def save(path, tensors, metadata=None):
    dense = {name: np.array(array, order="C") for name, array in tensors.items()}
    safetensors.numpy.save_file(dense, path, metadata)


def generate(recipe):
    """Writes CASE, and returns its tensors."""
    lastbit(f"gen {recipe} -o {CASE}")
    return load(CASE)[0]


def check_output(name, array, flags="", status=1):
    """The report on `array` in place of that output of CASE."""
    save("mine.safetensors", {name: array})
    return reports(f"check {CASE} --out mine.safetensors {flags}", status=status)[name]


def bits(array):
    return array.view(f"u{array.itemsize}")


def same(first, second):
    return (first.shape, first.dtype, first.tobytes()) == (
        second.shape,
        second.dtype,
        second.tobytes(),
    )


def raw_safetensors(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


needs_npz = pytest.mark.skipif(
    "npz" not in json.loads(lastbit("info --json").stdout)["formats"], reason="built without miniz"
)
