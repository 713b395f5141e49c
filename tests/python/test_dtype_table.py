"""The table of dtypes against NumPy and PyTorch, and the codes of torch.ops.lastbit."""

import io

import numpy as np
import pytest
import torch
from tools.describe.description import DTYPE_TABLE

from lastbit import _numpy
from lastbit._catalog import CATALOG
from lastbit._torch.operators import MOST_OUTPUTS, dtype_at, dtype_codes


@pytest.mark.parametrize("code, row", [*enumerate(DTYPE_TABLE.rows.values())], ids=DTYPE_TABLE.rows)
def test_a_row_has_the_names_and_the_layout_that_other_libraries_give(code, row):
    dtype = getattr(torch, row.python)
    assert dtype.itemsize == row.bytes
    assert dtype.is_floating_point == (row.exponent_bits > 0)
    if dtype.is_floating_point:
        assert torch.finfo(dtype).eps == 2.0**-row.fraction_bits
        assert torch.finfo(dtype).smallest_normal == 2.0 ** (2 - 2 ** (row.exponent_bits - 1))
    file = io.BytesIO()
    np.save(file, np.zeros(1, _numpy.dtypes[code]))
    is_unreadable = b"'<f1'" in file.getvalue()  # Then the row has a name that NumPy can read.
    if is_unreadable:
        assert np.dtype(row.npy) == _numpy.dtypes[code]
    else:
        assert f"'descr': '{row.npy}'".encode() in file.getvalue()
    saved = pytest.importorskip("safetensors.torch").save({"x": torch.zeros(1, dtype=dtype)})
    assert f'"dtype":"{row.safetensors}"'.encode() in saved


def test_dtype_codes_keep_their_released_values():
    outputs = [torch.zeros(1, dtype=x) for x in (torch.bfloat16, torch.float32, torch.float16)]
    assert dtype_codes([*outputs[:2], None, outputs[2]]) == 0b10_00_01_11


def test_dtype_codes_hold_any_dtype_of_any_output():
    assert max(len(described.outputs) for described in CATALOG.values()) <= MOST_OUTPUTS
    dtypes = [None, *(getattr(torch, row.python) for row in DTYPE_TABLE.rows.values())]
    for first in range(len(dtypes)):
        wanted = [dtypes[(first + i) % len(dtypes)] for i in range(MOST_OUTPUTS)]
        codes = dtype_codes([x and torch.zeros(1, dtype=x) for x in wanted])
        assert codes < 2**63
        assert [dtype_at(codes, i) for i in range(MOST_OUTPUTS)] == wanted
