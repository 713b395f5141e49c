"""Compares drawn calls of fused attention with this GPU's PyTorch and Triton, bit for bit.

The sizes lie around each threshold at which a kernel, a block or a number of splits changes. Each
call that differs is printed as a line for tests/data/orders/attention.jsonl.
"""

import itertools
import random
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from tools.recorder.attention_cases import inputs_of, ours, stock
from tools.recorder.live import length_near, main
from tools.recorder.order_cases import Case, Inputs, digest_of
from torch import Tensor
from torch.nn.attention import SDPBackend

import lastbit

#: Of multiplications in one call.
_MOST_WORK = 100_000_000
_ORDERS = ("stock", "cudnn", "cudnn", "flash", "flash", "efficient", "efficient", "triton")
_KEY_EDGES = (2, 32, 64, 128, 128, 256, 256, 384, 512, 512, 768, 1016, 2032, 4064, 8128, 16384)
#: Heads or tiles in the whole batch.
_TILE_EDGES = (4, 8, 16, 33, 66, 66, 132, 132, 212, 264)
_WIDTHS = (8, 16, 24, 32, 40, 64, 64, 72, 80, 96, 104, 128, 128, 136, 160, 192, 200, 256)
_ODD_WIDTHS = (4, 20, 60, 100, 264, 320)
_TILES = ((128, 64, 4), (128, 128, 8), (64, 32, 4), (64, 16, 4), (64, 256, 4))


def _sizes(draw: random.Random, order: str) -> list[int]:
    while True:
        group = 1 if order == "efficient" else draw.choice([1, 1, 1, 2, 3, 4, 8, 16, 17, 65])
        m = 1 if draw.random() < 0.5 else length_near(draw, (2, 64, 128, 256), 700)
        n = m if m > 1 and draw.random() < 0.5 else length_near(draw, _KEY_EDGES, 20_000)
        heads = length_near(draw, _TILE_EDGES, 300)
        heads = max(heads // draw.choice([1, group, group * -(-m // 64)]), 1)
        b = draw.choice([x for x in range(1, 18) if heads % x == 0])
        d, e = [draw.choice(_ODD_WIDTHS if draw.random() < 0.1 else _WIDTHS) for _ in "de"]
        if order == "triton":
            d = 64
        e = e if order != "triton" and draw.random() < 0.15 else d
        if heads * n * (d + e) * (group * m + 3) < _MOST_WORK:
            return [b, heads // b * group, heads // b, m, n, d, e]


def _call(draw: random.Random, order: str) -> Case:
    sizes = _sizes(draw, order)
    wide = ["float32"] * (order in ("stock", "efficient"))
    dtype = draw.choice(["bfloat16", "float16", *wide])
    case: Case = {"order": order, "dtype": dtype, "sizes": sizes}
    case["causal"] = draw.random() < (0.6 if sizes[3] == sizes[4] else 0.1)
    if order == "triton":
        case["tile"] = draw.choice(_TILES)
    elif order != "flash" and not case["causal"] and draw.random() < 0.4:
        case["mask"] = draw.choice(["random", "added", "padding"])
    if draw.random() < 0.3:
        case["scale"] = round(draw.uniform(0.01, 1.2), 3)
    return case | {"repeats": True}


def _values(draw: random.Random, dtype: str) -> Case:
    """Weights or sums so small that they are subnormal show what flushes."""
    values: Case = {"gain": draw.choice([0.1, 1, 6, 6, 40, 300])}
    if draw.random() < 0.25:
        values["value_gain"] = 2.0 ** -draw.choice([14] if dtype == "float16" else [120, 125, 128])
    return values


def _at_thresholds() -> Iterator[Case]:
    """Steps on either side of each limit on the heads in the batch. They have a key head each."""
    cudnn = [(heads, keys) for heads in (132, 133) for keys in (128, 129, 256, 257)]
    cudnn += [(heads, 4100) for heads in (8, 9, 16, 17, 32, 33, 65, 66, 67)]
    flash = [(heads, 2100) for heads in (211, 212)]
    for order, steps in ("cudnn", cudnn), ("flash", flash):
        for heads, keys in steps:
            case = {"name": f"{order}.{heads}.{keys}", "order": order, "dtype": "bfloat16"}
            sizes = [1, heads, heads, 1, keys, 16, 16]
            yield case | {"sizes": sizes, "causal": False, "repeats": True, "gain": 6}


def drawn_cases(seed: int) -> Iterator[Case]:
    """A seed keeps to one order. Each shape comes thrice, since a new one takes the GPU long."""
    draw = random.Random(seed)
    yield from _at_thresholds() if seed == 0 else ()
    for number in itertools.count():
        call = _call(draw, _ORDERS[seed % len(_ORDERS)])
        for turn in "abc":
            yield {"name": f"d{seed}.{number}{turn}"} | call | _values(draw, call["dtype"])


def _stock_or_none(case: Case, inputs: Inputs) -> list[Tensor] | None:
    """None if PyTorch refuses a forced backend, or would fuse nothing."""
    options = {"is_causal": case["causal"], "enable_gqa": True}
    if case["order"] == "stock":
        if torch._fused_sdp_choice(*inputs, **options) == SDPBackend.MATH.value:
            return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return stock(case, inputs)
    except RuntimeError as error:
        if "No available kernel" in str(error):
            return None
        raise


def _may_have_raced(found: Tensor, expected: Tensor) -> bool:
    """The long kernel's race moves a rare output to its neighbour. Another order moves many."""
    steps = (found.cpu().view(torch.int16).int() - expected.cpu().view(torch.int16)).abs()
    return bool(steps.max() == 1 and steps.sum() <= 2 + steps.numel() // 2000)


def compare(case: Case, devices: list[str]) -> dict[str, Any]:
    inputs = inputs_of(case)
    copies = {"cpu": inputs, "cuda": [x if x is None else x.cuda() for x in inputs]}
    plan = lastbit.attention_plan(*inputs, is_causal=case["causal"], order=case["order"])
    races = plan is not None and plan.kernel == "cudnn_long"
    has_operator = case["order"] in ("cudnn", "flash", "efficient") and "mask" not in case
    case["logsumexp"] = bool(plan and has_operator and not races and case["sizes"][5] % 8 == 0)
    expected = _stock_or_none(case, copies["cuda"])
    if plan is None or expected is None:
        agree = plan is None and expected is None
        return {} if agree else {"plan": plan, "differs_on": ["the choice"]}
    digests = [*map(digest_of, expected)]
    found = {device: ours(case, copies[device]) for device in devices}
    own = {device: [*map(digest_of, found[device])] for device in devices}
    wrong = [device for device in devices if own[device] != digests]
    result: Case = {"plan": plan, "digests": digests, "differs_on": wrong, "kind": plan.kernel}
    if wrong and races and own["cpu"] == own[devices[-1]]:
        if _may_have_raced(found["cpu"][0], expected[0]):
            return result | {"differs_on": [], "kind": "cudnn_long, but for the race,"}
    if wrong:
        pairs = zip(found[wrong[0]], expected, strict=True)
        result["shares"] = [round((a.cpu() != b.cpu()).float().mean().item(), 6) for a, b in pairs]
    return result


if __name__ == "__main__":
    sys.exit(main("live_attention", __doc__, drawn_cases, compare))
