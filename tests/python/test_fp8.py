"""The 8-bit floats in arrays, files and comparisons, and the tensor cores of other cards."""

import dataclasses
import os
import pathlib

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import lastbit
from lastbit import testing
from support import assert_same_bits, each_setting

NAMES = ["float8_e4m3fn", "float8_e5m2"]
each_format = pytest.mark.parametrize("name", NAMES)


@each_format
def test_casts_agree_with_ml_dtypes(name):
    dtype = getattr(ml_dtypes, name)
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[~np.isnan(x)]
    codes = lastbit.cast(x, dtype)
    assert codes.dtype == dtype
    np.testing.assert_array_equal(codes.view(np.uint8), x.astype(dtype).view(np.uint8))
    np.testing.assert_array_equal(lastbit.cast(codes, np.float32), codes.astype(np.float32))


@each_format
def test_other_operations_refuse_them(name):
    with pytest.raises(TypeError, match="x: expected .*, got"):
        lastbit.softmax(torch.ones(4).to(getattr(torch, name)))


@each_format
@pytest.mark.parametrize("suffix", ["safetensors", "npz"])
def test_a_case_survives_its_file_and_other_libraries_read_that(name, suffix, tmp_path):
    case = testing.generate("matmul", dtype=name, output_dtype=name, scaling="block")
    path = tmp_path / f"case.{suffix}"
    testing.save_case(path, case)
    testing.assert_case(path)
    loaded = testing.load_case(path, "torch").inputs["a"]
    assert loaded.dtype == getattr(torch, name)
    theirs = np.load(path)["in.a"] if suffix == "npz" else load_file(path)["in.a"].view(torch.uint8)
    assert np.asarray(theirs).tobytes() == case.inputs["a"].tobytes()


@each_format
def test_an_npz_that_numpy_wrote_is_read(name, tmp_path):
    case = testing.generate("cast", dtype=name, output_dtype="f32")
    testing.save_case(tmp_path / "ours.npz", case)
    np.savez(
        tmp_path / "theirs.npz",
        **dict(np.load(tmp_path / "ours.npz"), **{"in.x": case.inputs["x"]}),
    )
    assert testing.load_case(tmp_path / "theirs.npz").inputs["x"].dtype.name == name


@each_format
def test_a_comparison_counts_codes_and_takes_all_nans_for_one(name):
    def codes(*values):
        return torch.tensor(values, dtype=torch.uint8).view(getattr(torch, name))

    assert testing.compare(codes(0x40, 0x7F), codes(0x40, 0xFF))
    assert "1 ULP" in testing.compare(codes(0x40, 0), codes(0x41, 0)).text
    assert testing.compare(codes(0x40, 0), codes(0x41, 0), inexact=True)
    assert not testing.compare(codes(0x40, 0), codes(0x43, 0), inexact=True)


@pytest.mark.parametrize(
    "op, settings, mistake, words",
    [
        ("matmul", {"dtype": "f16", "output_dtype": "f32"}, {"card": "v100"}, "card is v100"),
        ("matmul", {"dtype": "e4m3"}, {"card": "l40s"}, "card is l40s"),
        ("matmul", {"dtype": "e4m3", "shape": "K=768"}, {"promote": 128}, "promote is 128"),
        ("matmul", {"dtype": "e5m2", "shape": "K=2048"}, {"widen": True}, "widen is true"),
        ("cast", {"output_dtype": "e4m3", "values": "special"}, {"saturate": True}, "saturate is"),
        ("reduce", {"dtype": "f32", "statistic": "var"}, {"correction": 0}, "correction is 0"),
        ("reduce", {"dtype": "f32", "shape": "4,4096"}, {"order": "stock"}, "order is stock"),
        ("group_norm", {"dtype": "f32"}, {"eps": 1e-6}, "eps is 1e-06"),
    ],
)
def test_check_names_the_option_that_a_kernel_has(op, settings, mistake, words):
    case = testing.generate(op, **settings)
    theirs = testing.run_case(dataclasses.replace(case, params=case.params | mistake))
    assert words in testing.check_case(case, theirs.outputs).text


@pytest.mark.parametrize(
    "scaling, a_shape, b_shape",
    [
        ("tensor", (1, 1), (1, 1)),
        ("row", (3, 1), (1, 130)),
        ("block", (3, 2), (2, 2)),
        ("strip", (3, 2), (2, 130)),
    ],
)
def test_the_scales_shapes_give_the_scaling(scaling, a_shape, b_shape):
    a = torch.randn(3, 200).to(torch.float8_e4m3fn)
    b = torch.randn(200, 130).to(torch.float8_e5m2)
    scales = {"a_scale": torch.rand(a_shape), "b_scale": torch.rand(b_shape)}
    y = lastbit.matmul(a, b, **scales)
    assert_same_bits(y, lastbit.matmul(a, b, scaling=scaling, **scales))
    # The result is linear in a_scale, so the formula's gradient must give it back.
    scales["a_scale"].requires_grad_()
    (gradient,) = torch.autograd.grad(lastbit.matmul(a, b, **scales)[0, -1], scales["a_scale"])
    assert (gradient * scales["a_scale"]).sum().item() == pytest.approx(y[0, -1].item(), abs=0.02)


def test_numbers_are_the_scales_of_whole_tensors():
    a = np.ones((2, 40), ml_dtypes.float8_e4m3fn)
    y = lastbit.matmul(a, a.T, a_scale=0.5, b_scale=np.array(3, np.float32))
    assert y.dtype == np.float32
    assert y.tolist() == [[60, 60]] * 2
    with pytest.raises(ValueError, match="b_scale: expected a tensor, since a_scale is given"):
        lastbit.matmul(a, a.T, a_scale=0.5)


@pytest.mark.parametrize("terms", [64, 200])
def test_a_number_beside_scales_by_row_is_the_scale_of_each_row(terms):
    a = torch.randn(3, terms).to(torch.float8_e4m3fn)
    b = torch.randn(terms, 50).to(torch.float8_e4m3fn)
    by_row = {"a_scale": torch.rand(3, 1), "b_scale": torch.rand(1, 50)}
    for name, number in (("a_scale", 0.3), ("b_scale", 0.3), ("b_scale", torch.tensor(0.3))):
        whole = by_row | {name: torch.full_like(by_row[name], 0.3)}
        expected = lastbit.matmul(a, b, scaling="row", **whole)
        assert_same_bits(lastbit.matmul(a, b, **by_row | {name: number}), expected)


PUBLISHED = os.environ.get("LASTBIT_TENSOR_CORE_RECORDINGS")
FORMATS = {"fp16": "float16", "bf16": "bfloat16", "tf32": "float32"}
FORMATS |= dict(zip(("E4M3", "E5M2"), NAMES, strict=True))
#: By the recordings' name: the card's in lastbit, and how many of FORMATS it has.
CARDS = {"V100": ("v100", 1), "A100": ("a100", 3), "A2": ("a100", 3), "Ada": ("l40s", 5)}
CARDS |= {"L40S": ("l40s", 5), "H100": ("h100", 5), "H200": ("h100", 5), "B200": ("b200", 5)}


@pytest.mark.skipif(not PUBLISHED, reason="docs/reference/matmul.md says where the recordings are")
@pytest.mark.parametrize(
    "gpu, kind", [(gpu, kind) for gpu, (_, n) in CARDS.items() for kind in [*FORMATS][:n]]
)
@each_setting
def test_a_cards_published_dot_products(gpu, kind, setting):
    def read(name, base):
        lines = (pathlib.Path(PUBLISHED) / gpu / kind / name).read_text().splitlines()
        words = np.uint32([[int(word, base) for word in line.split()] for line in lines])
        return torch.from_numpy(words.view(np.float32))

    a, b = (read(f"{x}_{gpu}_{kind}.txt", 16).to(getattr(torch, FORMATS[kind])) for x in "ab")
    c, d = (read(f"{x}_{gpu}_fp32.txt", 2)[..., None] for x in "cd")
    card = CARDS[gpu][0]
    if card == "h100" and a.itemsize == 1:  # These were recorded from 0.
        c = None
    with lastbit.using(**setting):
        y = lastbit.matmul(a[:, None], b[..., None], accumulator=c, order="tf32", card=card)
    assert len(d) == 5000
    assert_same_bits(y, d)
