"""`reproducible`: a sequence's logits depend on nothing but its tokens."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from tools.recorder import models
from tools.recorder.calls import DTYPES
from tools.recorder.generation import greedy_logits

import lastbit
from support import SETTINGS, assert_same_bits, downloads

WINDOW = {"sliding_window": 9}
CONFIGS = {name: models.CONFIGS[name] for name in ("llama", "mistral", "mixtral", "gpt2")} | {
    "gemma3_text": models.CONFIGS["gemma3_text"] | WINDOW,
    "gpt_oss": models.CONFIGS["mixtral"] | WINDOW | {"head_dim": 64},
}


def model_of(family, attention, dtype=torch.float16):
    return models.build(family, CONFIGS[family], dtype, attention=attention)


def logits_in_a_batch(model, tokens, places, is_additive):
    """Row i has the first tokens at the places that are true in `places[i]`."""
    positions = (places.cumsum(1) - 1).clamp(min=0)
    mask = places.long()
    if is_additive:
        visible = places[:, None, None] & torch.ones(2 * [places.shape[1]], dtype=torch.bool).tril()
        mask = (~visible).to(model.dtype) * torch.finfo(model.dtype).min
    padded = tokens[positions].masked_fill(~places, 7)
    logits = model(padded, attention_mask=mask, position_ids=positions).logits
    return [row[kept] for row, kept in zip(logits, places, strict=True)]


@pytest.mark.parametrize(
    ("family", "attention"),
    [(family, None) for family in CONFIGS] + [("llama", "eager"), ("mistral", "eager")],
)
def test_padding_neighbours_windows_and_chunks_change_no_bit(family, attention):
    model, tokens, columns = (
        model_of(family, attention),
        models.tokens(1, 70, 512),
        torch.arange(77),
    )
    places = torch.stack([columns >= 7, columns < 33, (columns >= 50) & (columns < 71)])
    with lastbit.reproducible():
        whole = model(tokens).logits
        for row in logits_in_a_batch(model, tokens[0], places, is_additive=False):
            assert_same_bits(row, whole[0, : len(row)])
        cache, done = None, 0
        for end in (5, 6, 23, 24, 25, 69, 70):
            step = model(tokens[:, done:end], past_key_values=cache, use_cache=True)
            assert_same_bits(step.logits, whole[:, done:end])
            cache, done = step.past_key_values, end
    assert whole.isfinite().all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_nor_does_an_additive_mask_with_gaps(attention, dtype):
    model, tokens = model_of("llama", attention, dtype), models.tokens(1, 70, 512)
    with lastbit.reproducible():
        whole = model(tokens).logits[0]
        places = models.tokens(3, 70, 3) > 0
        for row in logits_in_a_batch(model, tokens[0], places, is_additive=True):
            assert_same_bits(row, whole[: len(row)])


def test_nor_does_the_processor_or_the_device(device):
    model, tokens = model_of("llama", "sdpa", torch.bfloat16), models.tokens(1, 5, 512)
    with lastbit.reproducible():
        expected = model(tokens).logits
        for setting in SETTINGS if device == "cpu" else [{}]:
            with lastbit.using(threads=3, **setting):
                assert_same_bits(model.to(device)(tokens.to(device)).logits, expected)


@downloads
def test_four_chat_prompts_in_a_padded_batch_give_what_each_gives_alone():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    questions = [
        "Hi!",
        "What is the capital of Australia?",
        "Explain in two sentences why the order of a floating-point sum changes its result.",
        "I have three apples, eat one and buy five more. My sister then takes half of them, and "
        "gives one back. How many apples do I have now? Think step by step.",
    ]

    def answers(texts):
        chats = [[{"role": "user", "content": text}] for text in texts]
        options = {"add_generation_prompt": True, "padding": True, "return_tensors": "pt"}
        inputs = tokenizer.apply_chat_template(chats, **options)
        return greedy_logits(model, inputs["input_ids"], inputs["attention_mask"], 8)

    with lastbit.reproducible() as report:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
        together, alone = answers(questions), [answers([text]) for text in questions]
    assert_same_bits(together, torch.cat(alone, 1))
    assert not any(line.startswith("aten") for line in report.outside)
    assert "Australia" in tokenizer.decode(together[:, 1].argmax(-1))


def test_products_take_the_portable_order():
    x, w = torch.randn(2, 40, 4096).bfloat16()
    expected = lastbit.matmul(x, w.T, order="portable")
    assert not torch.equal(expected, lastbit.matmul(x, w.T))
    with lastbit.reproducible():
        results = [F.linear(x, w), x @ w.T, F.conv1d(x[..., None], w[..., None])[..., 0]]
    assert_same_bits(results, [expected] * 3)


def test_the_batch_does_not_change_a_long_cumsum():
    x = torch.rand(512, 300).bfloat16()
    with lastbit.reproducible():
        assert_same_bits(x.cumsum(-1)[:1], x[:1].cumsum(-1))


def test_a_softmax_with_a_nan_or_nothing_is_nan():
    x = torch.tensor([[1, torch.nan], [1, torch.inf], [-torch.inf] * 2, [0, -torch.inf]])
    with lastbit.reproducible():
        results = x.softmax(-1), x.log_softmax(-1)
    torch.testing.assert_close(results, (x.softmax(-1), x.log_softmax(-1)), equal_nan=True)


def test_the_report_names_only_what_depends_on_the_machine():
    with lastbit.reproducible() as report:
        torch.ones(3, 5000).std(-1).softmax(0) @ torch.ones(3)
        assert str(report) == "Every call has the same bits on every machine."
        torch.rand(3)
        with pytest.raises(lastbit.UnknownOperationError, match="reproducible: aten.lgamma: "):
            torch.ones(3).lgamma()
    assert [line.split(":")[0] for line in report.outside] == ["aten.rand"]
    with pytest.raises(TypeError, match="report: expected a GpuReport, got Report"):
        lastbit.as_gpu(report=report)


def test_a_gpus_report_that_it_is_given_does_not_stay_clean():
    with lastbit.reproducible(report=lastbit.GpuReport()) as report:
        torch.ones(2) + 1
    assert "orders are not a GPU's" in str(report)
