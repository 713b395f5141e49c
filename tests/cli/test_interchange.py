"""Files as NumPy, ml_dtypes and safetensors write them, and ours as those libraries read them."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from command_line import (
    BF16,
    CASE,
    generate,
    lastbit,
    load,
    needs_npz,
    raw_safetensors,
    refusal,
    same,
    save,
)

VALUES = np.arange(24).reshape(2, 3, 4) * 37 - 400


def reads_as(path, array, flags=""):
    """The command sees exactly `array` in the file, by what safetensors reads back."""
    lastbit(f"export --op swiglu --in x={path} {flags} -o read.safetensors")
    return same(load("read.safetensors")[0]["in.x"], array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f2", ">f2", "<i4", ">i4", "<i8", ">i8", BF16])
def test_npy(dtype, order, version):
    array = VALUES.astype(dtype, order=order)
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    assert reads_as("x.npy", VALUES.astype(BF16 if dtype is BF16 else dtype[1:]))


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 4), (1,) * 6])
@pytest.mark.parametrize("suffix", ["npy", pytest.param("npz", marks=needs_npz), "safetensors"])
def test_scalars_and_empty_arrays(suffix, shape):
    array = np.full(shape, 3, np.float32)
    np.save("x.npy", array)
    np.savez_compressed("x.npz", x=array)
    save("x.safetensors", {"x": array})
    assert reads_as(f"x.{suffix}", array)
    lastbit(f"run --op elementwise --in x=x.{suffix} -o y.npy")
    assert same(np.load("y.npy"), array)


@pytest.mark.parametrize("suffix", ["npy", "safetensors"])
def test_other_dtypes_are_refused_with_the_remedy(suffix):
    def write(array):
        np.save("x.npy", array)
        save("x.safetensors", {"x": array})
        return refusal(f"run --op swiglu --in x=x.{suffix} -o y.npy")

    assert "float64 needs a cast" in write(VALUES.astype("f8"))
    assert "got the dtype" in write(VALUES.astype("i1"))
    for integer in ("u2", "i2"):
        assert "--int16-as" in write(VALUES.astype(BF16).view(integer))
        for name in ("bfloat16", "bf16", "BF16", "torch.bfloat16"):
            assert reads_as(f"x.{suffix}", VALUES.astype(BF16), f"--int16-as {name}")


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_indices_of_either_width(dtype):
    np.save("offsets.npy", generate("causal_conv1d --seqlens 3,0,4")["in.cu_seqlens"].astype(dtype))
    lastbit(f"check {CASE} --in cu_seqlens=offsets.npy")


def test_pickled_objects_are_refused_with_a_line_that_converts_them():
    np.save("FILE.npy", {"x": VALUES.astype("f4")})
    line = refusal("compare FILE.npy FILE.npy").split("with: ")[1]
    exec(line, {"numpy": np})
    assert same(np.load("FILE.npz")["x"], VALUES.astype("f4"))


def test_pytorch_files_are_refused_with_a_line_that_converts_them():
    Path("legacy.pt").write_bytes(pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2))
    with zipfile.ZipFile("zipped.pt", "w") as archive:
        archive.writestr("zipped/data.pkl", pickle.dumps({}))
    for path in ("legacy.pt", "zipped.pt"):
        assert "torch.load('FILE.pt'" in refusal(f"check {path}")


@needs_npz
@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz(write):
    large = np.random.default_rng(0).integers(0, 9, (600, 2000)).astype("f4")
    arrays = {"a": VALUES.astype(BF16), "b": np.asfortranarray(VALUES.astype(">f4")), "c": large}
    write("x.npz", **arrays, unused=VALUES.astype("f8"))
    assert reads_as("x.npz:a", arrays["a"])
    assert reads_as("x.npz:b", VALUES.astype("f4"))
    assert reads_as("x.npz:c", large)


@needs_npz
def test_npz_with_a_zip64_directory(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    np.savez("x.npz", other=VALUES, x=VALUES.astype("f2"))
    assert b"PK\x06\x06" in Path("x.npz").read_bytes()
    assert reads_as("x.npz", VALUES.astype("f2"))


@pytest.mark.parametrize("metadata", [{}, {"__metadata__": None}, {"__metadata__": {"a": "b"}}])
@pytest.mark.parametrize("padding", range(4))
def test_safetensors_in_any_order_and_alignment(padding, metadata):
    array = VALUES.astype("f4")
    header = {
        "x": {"dtype": "F32", "shape": [2, 3, 4], "data_offsets": [2, 98]},
        "empty": {"dtype": "I64", "shape": [0, 3], "data_offsets": [2, 2]},
        **metadata,
        "first": {"dtype": "F16", "shape": [], "data_offsets": [0, 2]},
    }
    text = json.dumps(header).encode() + b" " * padding
    Path("x.safetensors").write_bytes(raw_safetensors(text, b"\0\0" + array.tobytes()))
    assert reads_as("x.safetensors", array)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("target", ["tensors/", pytest.param("case.npz", marks=needs_npz)])
def test_numpy_reads_ours(target, dtype):
    tensors = generate(f"causal_conv1d --seqlens 3,0,2 --activation relu --dtype {dtype}")
    lastbit(f"export {CASE} -o {target}")
    if target == "case.npz":
        read = dict(np.load(target))
        assert json.loads(read.pop("__metadata__").item()) == load(CASE)[1]
        np.savez_compressed("again.npz", **np.load(target))
        lastbit("check case.npz again.npz")
    else:
        read = {path.stem: np.load(path) for path in Path(target).iterdir()}
        lastbit(f"check --op causal_conv1d --activation relu {target}")
    assert read.keys() == tensors.keys()
    for name, array in read.items():
        assert same(array.view(BF16) if array.dtype.kind == "V" else array, tensors[name])
