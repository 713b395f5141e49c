"""`as_gpu(stock=True)` against an H100's recordings of any shape, and of decoding."""

import hashlib
import json

import pytest
import torch
import torch.nn.functional as F
import transformers
from tools.recorder import generation, models, order_cases
from tools.recorder.checking import recompute

import lastbit
from support import RECORDINGS, ROOT, assert_same_bits


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def is_pytorchs(case):
    """The others are Triton's, or products that cuBLAS split."""
    if case["op"] == "product":
        return case["plan"][3] == 0
    return case["op"] not in ("tl.dot", "cvt")


CALLS = [*filter(is_pytorchs, lines_of(ROOT / "tests/data/orders/hopper.jsonl"))]
MODELS = lines_of(RECORDINGS / "decoding.jsonl")
STEPPED, GENERATED = ([c for c in MODELS if ("cache" in c) == static] for static in (False, True))


def named(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["name"])


def pytorchs_call(case, inputs):
    if case["op"] == "product":
        x, w, bias = inputs
        return F.linear(x, w[0], bias) if len(w) == 1 else x @ w.mT
    if case["op"] == "to":
        return inputs[0].to(getattr(torch, case["out"]))
    return order_cases.stock(case, inputs)


def without_the_setting(report):
    return [line for line in report.outside if "CUBLAS_WORKSPACE_CONFIG=:0:0" not in line]


@named(CALLS)
def test_a_recorded_call_has_the_gpus_bits(case, device):
    inputs = order_cases.on(device, case, order_cases.inputs_of(case))
    with lastbit.as_gpu(stock=True) as report:
        result = pytorchs_call(case, inputs)
    assert order_cases.digest_of(result) == case["digest"]
    is_unaligned = case["op"] == "product" and any(size % 8 for size in case["shape"][2:])
    is_turned = case["op"] == "group_norm" and not inputs[0].is_contiguous()
    assert len(without_the_setting(report)) <= (is_unaligned or is_turned)


def model_of(case, attention):
    dtype = getattr(torch, case["dtype"])
    return models.build(case["family"], case["config"], dtype, attention=attention)


@named(STEPPED)
def test_a_prompt_and_its_steps_have_the_gpus_logits_with_default_attention(case):
    model, rows, cache = model_of(case, "sdpa"), [], None
    tokens = models.tokens(case["batch"], case["prompt"] + case["steps"], model.config.vocab_size)
    with lastbit.as_gpu(stock=True) as report:
        for part in tokens.split([case["prompt"]] + [1] * case["steps"], 1):
            output = model(part, past_key_values=cache, use_cache=True)
            rows.append(output.logits[:, -1])
            cache = output.past_key_values
    digest = hashlib.sha256(torch.stack(rows, 1).view(torch.uint8).numpy().tobytes())
    assert digest.hexdigest()[:16] == case["digest"]
    assert all("does not repeat its own bits" in line for line in report.outside)


@named(GENERATED)
def test_generate_has_the_gpus_logits_with_eager_attention_and_a_static_cache(case):
    model = model_of(case, "eager")
    prompts = models.tokens(*case["shape"], model.config.vocab_size)
    cache = transformers.StaticCache(config=model.config, max_cache_len=case["cache"])
    options = {"past_key_values": cache, "disable_compile": True}
    with lastbit.as_gpu(stock=True) as report:
        logits = generation.greedy_logits(
            model, prompts, torch.ones_like(prompts), case["steps"], **options
        )
    assert order_cases.digest_of(logits) == case["digest"]
    assert without_the_setting(report) == []


def test_generate_has_the_gpus_logits_at_real_widths():
    """These are runs for which the versions of transformers make the same calls."""
    outcomes = list(recompute(RECORDINGS / generation.FILE, "cpu"))
    assert len(outcomes) == 9 and [o.name for o in outcomes if not o.is_same] == []


def test_the_recorder_excuses_only_what_the_report_named(tmp_path, monkeypatch):
    monkeypatch.setitem(
        generation.CONFIGS, "llama", models.CONFIGS["llama"] | {"intermediate_size": 2568}
    )
    short, long = "llama bfloat16 2 9 1", "llama bfloat16 1 257 0"
    run = generation.prepared(short, "", "cpu")
    with lastbit.as_gpu(stock=True) as report:
        right = run()
    assert "CUBLAS_WORKSPACE_CONFIG" in str(report)

    def outcomes(digests):
        described = {"transformers": transformers.__version__, "salt": "", "digests": digests}
        (tmp_path / generation.FILE).write_text(json.dumps(described))
        return [(o.is_same, len(o.outside)) for o in recompute(tmp_path / generation.FILE, "cpu")]

    assert outcomes({short: right}) == [(True, 0)]
    assert outcomes({short: right[::-1], long: right}) == [(False, 0), (False, 1)]


def test_only_a_softmax_that_widens_by_itself_has_the_widening_order():
    x = torch.randn(3, 1501).half()[1:]
    with lastbit.as_gpu(stock=True):
        widening, cast_first = x.softmax(-1, torch.float32), x.to(dtype=torch.float32).softmax(-1)
    assert_same_bits(widening, lastbit.softmax(x, dtype=torch.float32, order="stock"))
    assert_same_bits(cast_first, lastbit.softmax(x.float(), order="stock"))


def test_the_innermost_block_chooses_the_order():
    x = torch.randn(64, 1, 4096)
    sums = {order: [lastbit.reduce(row, order=order) for row in x] for order in ("fixed", "stock")}
    assert sums["fixed"] != sums["stock"]
    with lastbit.as_gpu(stock=True) as outer:
        with lastbit.as_gpu():
            assert_same_bits([row.sum(-1) for row in x], sums["fixed"])
        assert_same_bits([row.sum(-1) for row in x], sums["stock"])
        with lastbit.reproducible():
            pass
    assert "fewer than 16 rows" in str(outer) and "reproducible: a block" in str(outer)
    with pytest.raises(TypeError, match="stock: expected a bool, got 'yes'"):
        lastbit.as_gpu(stock="yes")


def test_a_very_long_product_is_one_chain_as_on_the_gpu_with_its_setting():
    x = torch.rand(8, 70_000).half() / 2
    with lastbit.as_gpu(stock=True) as report:
        assert_same_bits(x @ x.T, lastbit.matmul(x, x.T))
    assert report.outside and not without_the_setting(report)
    with lastbit.as_gpu() as report:
        x @ x.T
    assert without_the_setting(report)
