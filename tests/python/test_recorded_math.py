"""The tensor core and the float32 functions against what a GPU returned."""

import pytest
import torch
from safetensors.torch import load_file

import lastbit
from support import ROOT, SETTINGS, assert_same_bits

FOLDER = ROOT / "tests" / "data" / "gpu-math"
everywhere = pytest.mark.parametrize(
    "setting", [*SETTINGS, pytest.param({"backend": "cuda"}, marks=pytest.mark.cuda)], ids=str
)


@everywhere
def test_the_recorded_products_match(setting):
    tensors = load_file(FOLDER / "matmul.safetensors")
    kinds = [key.removesuffix(".y") for key in tensors if key.endswith(".y")]
    assert len(kinds) >= 12
    for kind in kinds:
        x, w, c, y, y_from_c = (tensors[f"{kind}.{n}"] for n in ("x", "w", "c", "y", "y_from_c"))
        order = "tf32" if x.dtype == torch.float32 else "gpu"
        with lastbit.using(**setting):
            for b in (w.T, w.T.contiguous()):
                assert_same_bits(lastbit.matmul(x, b, order=order, dtype=torch.float32), y)
                assert_same_bits(lastbit.matmul(x, b, order=order, accumulator=c), y_from_c)


@everywhere
def test_the_recorded_samples_match(setting):
    tensors = load_file(FOLDER / "samples.safetensors")
    x, divisor = tensors.pop("x"), tensors.pop("divisor")
    assert len(tensors) == 23
    for function, recorded in tensors.items():
        with lastbit.using(**setting):
            y = lastbit.elementwise(x, function, divisor if function == "div_full" else None)
        assert_same_bits(y, lastbit.elementwise(recorded, "identity"))  # It has one NaN.
