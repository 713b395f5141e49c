"""Compares lastbit's stock orders with PyTorch on this machine's GPU, on drawn calls.

Each call that differs is printed with the GPU's digest, as a line for tests/data/orders. The
seed 0 also makes a few huge calls.
"""

import itertools
import math
import os
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

from tools.recorder.live import length_near, main
from tools.recorder.order_cases import SOFTMAXES, Case, digest_of, inputs_of, on, ours, stock

_FLOATS = ("float32", "float32", "bfloat16", "float16")
_STATISTICS = ("sum", "sum", "mean", "norm1", "norm2", "var", "std", "var_mean", "std_mean")
_MOST_ELEMENTS = 1 << 20
#: Lengths at which an order changes. Each is drawn with its neighbours.
_SUM_EDGES = (*[1 << n for n in range(1, 19)], 480, 8160, 16320, 32640, 65280, 130560, 261120)
_SOFTMAX_EDGES = (32, 1024, 2048, 3072, 4096, 8192, 9216, 12256, 16384, 24512, 32768, 50257)


def _with_layout(draw: random.Random, case: Case) -> Case:
    """Perhaps with permuted, padded or spaced axes, and an offset."""
    shape = case["shape"]
    if draw.random() < 0.4:
        axes, strides, stride = [*range(len(shape))], [0] * len(shape), draw.choice([1, 1, 1, 2])
        for axis in draw.sample(axes, len(axes)) if draw.random() < 0.6 else axes[::-1]:
            strides[axis] = stride
            stride = stride * shape[axis] + draw.choice([0, 0, 0, 1, 2, 4])
        case["strides"] = strides
    if draw.random() < 0.3:
        case["offset"] = draw.randrange(1, 9)
    return case


def _with_values(draw: random.Random, case: Case) -> Case:
    """Perhaps so small that they or their squares are subnormal, or with a few special ones."""
    case["dtype"] = draw.choice(_FLOATS)
    if draw.random() < 0.1:
        case["times"] = draw.choice([2.0**-16, 2.0**-70, 2.0**-130, 40])
    if draw.random() < 0.05:
        case["special"] = draw.choice(["inf", "-inf", "nan", "-0.0"])
    return case


def _reduction(draw: random.Random) -> Case:
    shape: list[int] = []
    for _ in range(draw.choice([1, 2, 2, 2, 3, 3, 4])):
        shape.append(length_near(draw, _SUM_EDGES, max(_MOST_ELEMENTS // math.prod(shape), 2)))
    draw.shuffle(shape)
    axes = sorted(draw.sample(range(len(shape)), draw.choice([1, draw.randint(1, len(shape))])))
    case = _with_values(draw, {"op": draw.choice(_STATISTICS), "shape": shape, "axes": axes})
    if case["op"][:3] in ("var", "std"):
        case["correction"] = draw.choice([1, 1, 0, 2.5])
    elif draw.random() < 0.7:
        case["out"] = "float32"
    if case["op"] in ("sum", "mean") and shape[axes[0]] > 1:
        case["cancel"] = draw.random() < 0.5
    return _with_layout(draw, case)


def _softmax(draw: random.Random) -> Case:
    if draw.random() < 0.7:
        shape = [draw.randint(1, 9), length_near(draw, _SOFTMAX_EDGES, 160_000)]
    else:
        width = length_near(draw, (64, 64, 128, 256, 512, 1024), 3000)
        shape = [draw.randint(1, 3), width, length_near(draw, (2, 16, 32, 64, 64), 130)]
    case = _with_values(draw, {"op": draw.choice(SOFTMAXES), "shape": shape, "axes": [1]})
    if draw.random() < 0.6:
        case["out"] = "float32"
    return _with_layout(draw, case)


def _group_norm(draw: random.Random) -> Case:
    groups, size = draw.randint(1, 8), max(length_near(draw, (32, 512, 512, 1024), 20_000), 2)
    channels = draw.choice([size, *[n for n in (1, 2, 3, 4, 7, 16) if size % n == 0]])
    case = {
        "op": "group_norm",
        "shape": [draw.randint(1, 3), groups * channels, size // channels],
        "groups": groups,
        "weight": draw.random() < 0.7,
        "bias": draw.random() < 0.7,
        "eps": draw.choice([1e-5, 1e-6, 0.1]),
    }
    return _with_layout(draw, _with_values(draw, case))


def _scaled_mm(draw: random.Random) -> Case:
    scales = draw.choice(["tensor", "tensor", "row", "block", "strip"])
    by_blocks = scales in ("block", "strip")
    grains = (4, 128, 512) if by_blocks else (1, 16, 16)
    limits = (64, 512, 4096)
    shape = [n * length_near(draw, (8,), most // n) for n, most in zip(grains, limits, strict=True)]
    x, w = draw.choice([("e4m3fn", "e4m3fn"), ("e4m3fn", "e5m2"), ("e5m2", "e4m3fn")])
    results = ["float32", "float32", "bfloat16", "float16"] + ["float8_e4m3fn"] * (
        scales == "tensor"
    )
    dtype = draw.choice(results)
    return {
        "op": "scaled_mm",
        "shape": shape,
        "scales": scales,
        "fast": not by_blocks and draw.random() < 0.5,
        "dtype": dtype,
        "bias": dtype != "float32" and draw.random() < 0.5,
        "values": draw.choice(["spread", "spread", "spread", "finite", "any"]),
        "cancel": draw.random() < 0.5,
        "x": f"float8_{x}",
        "w": f"float8_{w}",
    }


def _rare_cases() -> Iterator[Case]:
    """Edges that a draw would seldom meet, or that need a huge tensor."""
    common = {"op": "sum", "dtype": "float16", "out": "float32", "repeats": True}
    for step in (-1, 0, 1):
        yield common | {"shape": [256 + step, 7], "axes": [0]}
        yield common | {"op": "softmax", "shape": [33, 1024 + step], "axes": [1]}
        # From so many results on, a sum is no longer cut into blocks.
        yield common | {"shape": [528 + step, 131_080], "axes": [1]}
        yield common | {"shape": [4112, (528 + step) * 32 - 1], "axes": [0]}
    yield common | {"op": "mean", "shape": [4099, 4111], "axes": [1]}


def drawn_cases(seed: int) -> Iterator[Case]:
    draw = random.Random(seed)
    kinds: list[Callable[[random.Random], Case]] = [_softmax, _group_norm, _scaled_mm]
    drawn = (draw.choice([_reduction] * 3 + kinds)(draw) for _ in itertools.count())
    for number, case in enumerate(itertools.chain(_rare_cases() if seed == 0 else (), drawn)):
        yield {"name": f"d{seed}.{number}"} | case


def compare(case: Case, devices: list[str]) -> dict[str, Any]:
    """The GPU's digest, and the devices on which lastbit's differs. Empty if PyTorch refuses."""
    inputs = inputs_of(case)
    copies = {"cpu": inputs, "cuda": on("cuda", case, inputs)}
    try:
        expected = digest_of(stock(case, copies["cuda"]))
    except (RuntimeError, ValueError, NotImplementedError):
        if case["op"] != "scaled_mm":
            raise
        return {}
    wrong = [device for device in devices if digest_of(ours(case, copies[device])) != expected]
    return {"digest": expected, "differs_on": wrong}


if __name__ == "__main__":
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":0:0"  # Otherwise cuBLAS splits long products.
    sys.exit(main("live_orders", __doc__, drawn_cases, compare))
