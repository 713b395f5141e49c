"""The modes on whole models."""

import pytest
import torch
import transformers
from tools.recorder import models
from tools.recorder.checking import recompute

import lastbit
from support import RECORDINGS, assert_same_bits, downloads, each_mode, each_setting

FILES = sorted(path.name for path in RECORDINGS.glob("*16.safetensors"))


@each_setting
def test_the_recorded_logits_match(setting):
    assert len(FILES) >= 5
    with lastbit.using(**setting):
        outcomes = [outcome for name in FILES for outcome in recompute(RECORDINGS / name, "cpu")]
    assert [outcome.name for outcome in outcomes if not outcome.is_same] == []


@pytest.mark.cuda
@pytest.mark.parametrize("family", models.CONFIGS)
def test_the_cpu_and_cuda_agree_outside_the_known_range(family):
    for dtype, attention in ((torch.bfloat16, None), (torch.float32, "eager")):
        model = models.build(family, models.CONFIGS[family], dtype, attention=attention)
        for shape in ((1, 1), (3, 3), (1, 131)):
            tokens = models.tokens(*shape, 512)
            with lastbit.as_gpu():
                assert_same_bits(model.cuda()(tokens.cuda()).logits, model.cpu()(tokens).logits)


@pytest.mark.parametrize("family", models.CONFIGS)
def test_every_family_runs_with_its_default_attention(family, device):
    model = models.build(family, models.CONFIGS[family], torch.float32, attention=None).to(device)
    tokens = models.tokens(2, 7, 512).to(device)
    inputs = {
        "input_ids": tokens,
        "attention_mask": (tokens != tokens[0, 0]).long(),
        "labels": tokens,
    }
    with torch.inference_mode(), lastbit.as_gpu():
        actual = model(**inputs).logits
    torch.testing.assert_close(actual[:, 1:], model(**inputs).logits[:, 1:], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_beams": 3, "length_penalty": 0.7, "no_repeat_ngram_size": 2},
        {"do_sample": True, "temperature": 0.7, "top_k": 40, "top_p": 0.9, "min_p": 0.01},
        {"do_sample": True, "typical_p": 0.9, "repetition_penalty": 1.2, "num_beams": 2},
        {"prompt_lookup_num_tokens": 2},
        {"cache_implementation": "static", "disable_compile": True},
    ],
    ids=lambda options: " ".join(options) or "greedy",
)
def test_generate_gives_the_stock_tokens(options, device):
    model = models.build("llama", models.CONFIGS["llama"], torch.float32, attention=None).to(device)
    prompt = models.tokens(1, 6, 512).to(device)
    torch.manual_seed(1)
    expected = model.generate(prompt, max_new_tokens=5, **options)
    torch.manual_seed(1)
    with lastbit.as_gpu():
        assert model.generate(prompt, max_new_tokens=5, **options).tolist() == expected.tolist()


def assert_one_answer(model, tokens):
    with torch.no_grad(), lastbit.as_gpu():
        whole = model(tokens).logits
        for target in lastbit.targets():
            for threads in (1, 3):
                with lastbit.using(target=target, threads=threads):
                    assert_same_bits(model(tokens[:1]).logits, whole[:1])
        with lastbit.using(backend="scalar"):
            assert_same_bits(model(tokens[:1, :1]).logits, whole[:1, :1])
        cache, done = None, 0
        for end in (15, 16, 17, 18, tokens.shape[1]):
            step = model(tokens[:, done:end], past_key_values=cache, use_cache=True)
            assert_same_bits(step.logits, whole[:, done:end])
            cache, done = step.past_key_values, end


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_logits_depend_on_no_target_batch_or_cache(attention):
    model = models.build("llama", models.CONFIGS["llama"], torch.bfloat16, attention=attention)
    assert_one_answer(model, models.tokens(2, 70, 512))


@downloads
def test_nor_do_those_of_a_real_checkpoint():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    text = "The same input should give the same output on every machine, down to the last bit. " * 3
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    assert_one_answer(model, tokens[0, :44].view(2, 22))


TEXT = "The same input should give the same output on every machine, down to the last bit. " * 2


def inputs_of(name, model):
    if "whisper" not in name:
        return {**transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt")}
    sound = torch.arange(16000).mul(torch.linspace(0.05, 0.3, 16000)).sin().numpy()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    features = extractor(sound, sampling_rate=16000, return_tensors="pt").input_features
    start = torch.tensor([[50258, 50259, 50359, 50363, 440, 912]])
    return {"input_features": features.to(model.dtype), "decoder_input_ids": start}


@downloads
@pytest.mark.parametrize(
    "name",
    [
        "openai-community/gpt2",
        "EleutherAI/pythia-70m",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "openai/whisper-tiny",
    ],
)
@torch.no_grad()
def test_a_real_checkpoint_is_as_accurate_as_stock(name):
    kind = "AutoModelForSpeechSeq2Seq" if "whisper" in name else "AutoModelForCausalLM"
    model = getattr(transformers, kind).from_pretrained(name)
    inputs, dtype = inputs_of(name, model), model.dtype
    stock = model(**inputs).logits
    with lastbit.as_gpu():
        ours = model(**inputs).logits
    wider = torch.float64 if dtype == torch.float32 else torch.float32
    exact = model.to(wider)(**inputs_of(name, model)).logits.log_softmax(-1)
    errors = [(y.to(wider).log_softmax(-1) - exact).square().mean().sqrt() for y in (ours, stock)]
    print(f"{name}, {dtype}: {errors[0]:.3g} from {wider}, stock {errors[1]:.3g}")
    # Two sound orders differ by chance. In float32, the GPU's single chain loses a few more bits.
    assert errors[0] <= errors[1] * (3 if dtype == torch.float32 else 1.25)


@downloads
@each_mode
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("microsoft/resnet-50", (2, 3, 96, 96)),
        ("facebook/dinov2-small", (2, 3, 84, 112)),
        ("facebook/wav2vec2-base-960h", (2, 6000)),
    ],
)
@torch.no_grad()
def test_models_of_images_and_speech_run(name, shape, mode):
    model, x = transformers.AutoModel.from_pretrained(name), torch.randn(shape)
    with mode():
        ours, alone = (model(batch).last_hidden_state for batch in (x, x[1:]))
        with torch.autocast("cpu"):
            narrow = model(x[1:]).last_hidden_state
    stock = model(x).last_hidden_state
    assert (ours - stock).norm() < 1e-4 * stock.norm()
    assert 1e-4 < (narrow - stock[1:]).norm() / stock[1:].norm() < 0.15
    if mode in (lastbit.reproducible, lastbit.as_gpu):
        assert_same_bits(alone, ours[1:])


def test_a_model_trains_with_checkpoints():
    model = models.build("llama", models.CONFIGS["llama"], torch.float32, attention=None)
    tokens, weights = models.tokens(2, 9, 512), [*model.requires_grad_().train().parameters()]
    expected = torch.autograd.grad(model(tokens, labels=tokens).loss, weights)
    model.gradient_checkpointing_enable()
    with lastbit.as_gpu():
        loss = model(tokens, labels=tokens).loss
    torch.testing.assert_close(torch.autograd.grad(loss, weights), expected, rtol=1e-3, atol=1e-5)


def test_a_mixture_picks_the_same_experts_in_a_checkpoints_second_run():
    config = models.CONFIGS["mixtral"] | {"num_local_experts": 8}
    model = models.build("mixtral", config, torch.bfloat16).requires_grad_().train()
    tokens, losses = models.tokens(2, 64, 512), []
    for _ in range(2):
        with lastbit.as_gpu():
            losses.append(model(tokens, labels=tokens, use_cache=False).loss)
        model.gradient_checkpointing_enable()
    assert_same_bits(*[torch.autograd.grad(loss, [*model.parameters()]) for loss in losses])
