import io
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from command_line import lastbit, needs_npz, peak_memory, raw_safetensors, refusal

MEGABYTE = 1 << 20


def refused(data, flags=""):
    Path("bad").write_bytes(data)
    return refusal(f"compare bad bad {flags}")


def entry(shape, begin, end, dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def raw_npy(header, data=b"", version=1):
    length = struct.pack("<H" if version == 1 else "<I", len(header))
    return b"\x93NUMPY" + bytes([version, 0]) + length + header.encode() + data


def described(shape, descr="'<f4'"):
    return f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}"


def zipped(entries, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, data in entries:
            archive.writestr(name, data)
    return bytearray(stream.getvalue())


GOOD = raw_npy(described((64,)), np.arange(64, dtype="f4").tobytes())
DAMAGED = {
    "empty": b"",
    "header of 18446744073709551615 bytes is past the limit": b"\xff" * 16,
    "truncated: a header": struct.pack("<Q", 1000) + b"{}",
    "invalid JSON": raw_safetensors(b'{"x": '),
    "depth limit": raw_safetensors(b'{"x":' + b"[" * MEGABYTE),
    "values": raw_safetensors(b"[" + b"0," * MEGABYTE + b"0]"),
    "appears twice": raw_safetensors(b'{"x": 1, "x": 2}'),
    "expected an object": raw_safetensors([]),
    "overlap": raw_safetensors({"a": entry([2], 0, 8), "b": entry([2], 4, 12)}, bytes(12)),
    "truncated: data_offsets": raw_safetensors({"x": entry([2], 0, 8)}, bytes(7)),
    "expected [begin, end]": raw_safetensors({"x": entry([2], 8, 0)}, bytes(8)),
    "from 0 to 2^63 - 1": raw_safetensors({"x": entry([2], 2**64 - 8, 2**64)}, bytes(8)),
    "shape: expected integers": raw_safetensors({"x": entry([-2], 0, 8)}, bytes(8)),
    "limit of 2^40": raw_safetensors({"x": entry([2**32, 2**32], 0, 0)}),
    "expected 12 bytes": raw_safetensors({"x": entry([3], 0, 8)}, bytes(8)),
    "at most 6 axes": raw_safetensors({"x": entry([1] * 7, 0, 4)}, bytes(4)),
    "after the last tensor": raw_safetensors({"x": entry([1], 0, 4)}, bytes(9)),
    "metadata 'op'": raw_safetensors({"__metadata__": {"op": 1}}),
    "version": raw_npy(described((0,)), version=4),
    "limit of 65535": raw_npy(described((0,)) + " " * 70000, version=2),
    "(truncated)": raw_npy(described((2**37,))),
    "negative": raw_npy(described((-1,))),
    "shape: expected an integer": raw_npy(described((2**70,))),
    "structured": raw_npy(described((1,), "[('a', '<f4')]"), bytes(4)),
    "header: expected": raw_npy("__import__('os')"),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_a_damaged_file_is_refused_with_the_cause(cause):
    assert cause in refused(DAMAGED[cause])


@pytest.mark.parametrize("suffix", ["safetensors", "npy", pytest.param("npz", marks=needs_npz)])
def test_a_file_cut_anywhere_is_refused(suffix):
    Path("x.npy").write_bytes(GOOD)
    lastbit(f"run --op elementwise x.npy -o whole.{suffix}")
    data = Path(f"whole.{suffix}").read_bytes()
    Path("cut").mkdir()
    for size in range(len(data)):
        Path(f"cut/{size}.safetensors").write_bytes(data[:size])
    errors = refusal("check cut").splitlines()
    assert len(errors) == len(data)
    assert all("truncated" in line for line in errors)


@needs_npz
@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_damaged_archives():
    def with_field(offset, value):
        data = zipped([("x.npy", GOOD)])
        struct.pack_into("<I", data, data.index(b"PK\x01\x02") + offset, value)
        return data

    flipped = zipped([("x.npy", GOOD)], zipfile.ZIP_STORED)
    flipped[200] ^= 1
    assert "CRC" in refused(flipped)
    assert "CRC" in refused(with_field(16, 0))
    assert "damaged" in refused(with_field(20, 30))
    assert "cannot hold" in refused(with_field(24, 2**31))
    assert "damaged" in refused(with_field(42, 5))
    assert "twice" in refused(zipped([("x.npy", GOOD)] * 2))
    assert "method" in refused(zipped([("x.npy", GOOD)], zipfile.ZIP_BZIP2))
    assert "expected a .npy" in refused(zipped([("notes.txt", b"hello")]))
    assert "limit of 4096" in refused(zipped([(f"{i}.npy", b"") for i in range(4097)]))
    assert "--max-bytes" in refused(zipped([("x.npy", GOOD)]), "--max-bytes 100")


@needs_npz
def test_a_zip_bomb_is_refused_before_it_is_inflated():
    Path("good").write_bytes(zipped([("x.npy", GOOD)]))
    Path("bomb").write_bytes(zipped([("x.npy", GOOD + bytes(48 * MEGABYTE))]))
    assert peak_memory("compare bomb bomb", 2) < peak_memory("compare good good", 0) + 8 * MEGABYTE
