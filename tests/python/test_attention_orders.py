"""The GPU orders of `lastbit.attention` against an H100's recordings, and what they promise."""

import hashlib
import itertools
import json
import math

import numpy as np
import pytest
import torch
from tools.recorder import live_attention
from tools.recorder.attention_cases import inputs_of, ours
from tools.recorder.draws import bell
from tools.recorder.order_cases import digest_of

import lastbit
from support import ROOT, SETTINGS, assert_same_bits, each_setting

LINES = (ROOT / "tests/data/orders/attention.jsonl").read_text().splitlines()
RECORDED = [json.loads(line) for line in LINES]
# What the scalar reference does in a fraction of a second.
MOST_SCALAR_WORK = 4_000_000


def sha256(result):
    return hashlib.sha256(result.cpu().contiguous().view(torch.uint8).numpy()).hexdigest()


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: f"{case['plan'][0]}-{case['name']}")
def test_a_recorded_call_has_the_gpus_bits(case, device):
    inputs = [x if x is None else x.to(device) for x in inputs_of(case)]
    if "tile" not in case:
        plan = lastbit.attention_plan(*inputs, is_causal=case["causal"], order=case["order"])
        assert [*plan] == case["plan"]
    digest, expected = (
        (sha256, case["sha256"]) if "sha256" in case else (digest_of, case["digests"])
    )
    b, h, _, m, n, d, e = case["sizes"]
    is_small = math.prod((b, h, m, n, d + e)) < MOST_SCALAR_WORK
    for setting in [{}] if device == "cuda" else SETTINGS if is_small else SETTINGS[1:]:
        with lastbit.using(**setting):
            assert [*map(digest, ours(case, inputs))] == expected, setting


@pytest.mark.cuda
@pytest.mark.parametrize("seed", range(8))
def test_drawn_calls_have_the_bits_of_this_gpu(seed):
    if "H100" not in torch.cuda.get_device_name() or torch.__version__[:4] != "2.11":
        pytest.skip("the orders are those of PyTorch 2.11 on an H100")
    for case in itertools.islice(live_attention.drawn_cases(seed), 30):
        assert not live_attention.compare(case, ["cpu", "cuda"]).get("differs_on"), case


def operands(*sizes, dtype=torch.bfloat16):
    return inputs_of({"name": "", "sizes": sizes, "gain": 6, "dtype": str(dtype)[6:]})[:3]


@each_setting
def test_pieces_and_a_hiding_mask_keep_the_bits_of_a_causal_prefill(setting):
    q, k, v = operands(1, 2, 1, 270, 270, 16, 16)
    whole = lastbit.attention(q, k, v, is_causal=True, order="stock")
    k, v = [torch.nn.functional.pad(x, (0, 0, 0, 130), value=math.nan) for x in (k, v)]
    shown = torch.ones(270, 400, dtype=torch.bool).tril()
    with lastbit.using(**setting):
        for first, end in (0, 1), (120, 133), (269, 270):
            for options in {"attn_mask": shown[first:end]}, {"is_causal": True, "offset": first}:
                piece = lastbit.attention(
                    q[:, :, first:end], k, v, order="cudnn_prefill", **options
                )
                assert_same_bits(piece, whole[:, :, first:end])


def test_a_query_whose_mask_is_false_everywhere():
    q, k, v = operands(1, 1, 1, 2, 9, 16, 16)
    mask = torch.tensor([[False], [True]])
    attend = lastbit.attention_with_logsumexp
    for order, logsumexp in ("cudnn_prefill", -math.inf), ("efficient", 0):
        y, found = attend(q, k, v, mask, order=order)
        assert_same_bits(y[0, 0, 0], torch.zeros(16, dtype=torch.bfloat16))
        assert found[0, 0, 0] == logsumexp
    y = lastbit.attention(q, k, v, mask, order="cudnn")
    torch.testing.assert_close(y, lastbit.attention(q, k, v), atol=0.03, rtol=0)


def test_a_slice_with_the_plan_of_the_whole_has_its_bits():
    q, k, v = operands(9, 8, 8, 1, 700, 16, 16)
    for order in "stock", "flash":
        whole = lastbit.attention(q, k, v, order=order)[:1]
        plan = lastbit.attention_plan(q, k, v, order=order)
        part = [x[:1] for x in (q, k, v)]
        assert_same_bits(lastbit.attention(*part, order=plan.kernel, splits=plan.splits), whole)
    alone = lastbit.attention(*part, order="stock")
    assert not torch.equal(alone, lastbit.attention(q, k, v, order="stock")[:1])


def test_the_plan_needs_only_shapes_and_is_none_where_pytorch_fuses_nothing():
    q, k = torch.empty(1, 4, 9, 64, device="meta"), torch.empty(1, 2, 9, 64, device="meta")
    assert lastbit.attention_plan(q, q, q) == ("efficient", 64, 1, 1)
    assert lastbit.attention_plan(q, q, q, order="cudnn") is None
    assert lastbit.attention_plan(q, k, k) is None
    assert lastbit.attention_plan(q.double(), q.double(), q.double()) is None
    assert lastbit.attention_plan(q, q[..., :32], q) is None
    with pytest.raises(TypeError, match="attention_plan: query: expected an array, got int"):
        lastbit.attention_plan(3, k, k)
    half = np.zeros((9, 64), np.float16)
    assert lastbit.attention_plan(half, half, half, half[:, :9] > 0).kernel == "cudnn_prefill"
    with pytest.raises(
        ValueError, match=r"order: expected .* \(portable\), got stock, which needs"
    ):
        lastbit.attention(*(bell("", *x.shape) for x in (q, k, k)), order="stock")
