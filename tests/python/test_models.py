import copy
import gc
import io
import pickle
import sys

import pytest
import torch
import transformers

import lastbit
from lastbit import _form
from lastbit.transformers import patch, unpatch
from support import assert_same_bits, run_python

COMMON = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.2}
ATTENTION = {"num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 48}
QWEN = ATTENTION | {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 8,
}
EXPERTS = {
    "num_experts": 2,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 16,
}
MAMBA2 = {"num_heads": 8, "head_dim": 8, "n_groups": 2, "state_size": 16, "chunk_size": 16}
# The configuration, and the operations beside the convolution in prefill and in decoding.
FAMILIES = {
    "mamba": ({"state_size": 8}, {"elementwise", "swiglu"}, set()),
    "mamba2": (MAMBA2, {"mamba3_siso"}, {"mamba3_siso"}),
    "lfm2": (ATTENTION | {"layer_types": ["conv", "full_attention"]}, set(), set()),
    "qwen3_next": (QWEN | EXPERTS, {"gated_delta_rule"}, {"gated_delta_rule"}),
    "qwen3_5_text": (QWEN, {"gated_delta_rule"}, {"gated_delta_rule"}),
}
HYBRID_MAMBA2 = ATTENTION | {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8}
# Families that only the tests of packing use.
OTHERS = {
    "bamba": HYBRID_MAMBA2 | {"attn_layer_indices": [1]},
    "granitemoehybrid": HYBRID_MAMBA2 | {"layer_types": ["mamba", "attention"]},
    "falcon_mamba": {"state_size": 8},
    "jamba": ATTENTION | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2},
    "zamba": ATTENTION | {"num_hidden_layers": 8, "attn_layer_period": 2, "attn_layer_offset": 1},
}
every_family = pytest.mark.parametrize("family", FAMILIES)


def make_model(family):
    options = OTHERS[family] if family in OTHERS else FAMILIES[family][0]
    config = transformers.AutoConfig.for_model(family, **COMMON | options)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            # Biases start at zero and decays at almost forgetting, which would hide faults.
            if name.endswith(("conv1d.bias", "A_log", "dt_bias", "dt_proj.bias", ".D")):
                parameter.normal_(-0.5, 0.5)
    return model


@pytest.fixture
def ran(monkeypatch):
    """The operations that reached the extension."""
    operations = set()
    run = _form.Form.run

    def recording(form, *arguments):
        operations.add(form.operation)
        return run(form, *arguments)

    monkeypatch.setattr(_form.Form, "run", recording)
    return operations


def logits_by_call(model, tokens, lengths):
    name = "cache_params" if "mamba" in model.config.model_type else "past_key_values"
    cache = transformers.DynamicCache(config=model.config)
    for part in tokens.split(lengths, dim=1):
        with torch.no_grad():
            yield model(part, use_cache=True, **{name: cache}).logits


def is_stock(modeling):
    stock = modeling.causal_conv1d_fn
    replaced = vars(stock).get("forward") if isinstance(stock, torch.nn.Module) else stock
    return replaced is None or replaced.__code__.co_name != "switched"


def assert_close(actual, expected, tolerance=2e-5):
    assert actual.dtype == expected.dtype
    assert (actual - expected).abs().max() <= tolerance * expected.abs().max()


@every_family
def test_logits_in_prefill_and_cached_decoding(family, ran):
    model, tokens, lengths = make_model(family), torch.randint(64, (2, 78)), [70, 1, 1, 5, 1]
    stock = list(logits_by_call(model, tokens, lengths))
    assert not ran
    _, in_prefill, in_decoding = FAMILIES[family]
    with patch(model):
        for ours, theirs in zip(logits_by_call(model, tokens, lengths), stock, strict=True):
            assert_close(ours, theirs)
            if ours.shape[1] == 1:
                assert ran == {"causal_conv1d_update"} | in_decoding
            else:
                assert ran == {"causal_conv1d"} | in_prefill
            ran.clear()
    assert_same_bits(list(logits_by_call(model, tokens, lengths)), stock)
    assert not ran


@every_family
def test_bfloat16_is_as_near_to_float32_as_the_stock_model(family):
    model, tokens = make_model(family).bfloat16(), torch.randint(64, (2, 24))

    def logits(model):
        return torch.cat(list(logits_by_call(model, tokens, [20, 1, 1, 1, 1])), dim=1).float()

    exact = logits(copy.deepcopy(model).float())
    stock_error = (logits(model) - exact).norm()
    with patch(model):
        assert (logits(model) - exact).norm() < 1.5 * stock_error


@every_family
def test_generate_with_left_padding(family):
    model, tokens = make_model(family), torch.randint(1, 64, (2, 6))
    mask = torch.tensor([[0, 0, 1, 1, 1, 1], [1] * 6])
    options = {"attention_mask": mask, "max_new_tokens": 4, "min_new_tokens": 4, "pad_token_id": 0}
    expected = model.generate(tokens, **options)
    with patch(model) as applied:
        assert torch.equal(model.generate(tokens, **options), expected)
    assert applied.calls["causal_conv1d_update"] >= 3


@every_family
def test_training_gets_the_stock_gradients(family, ran):
    model, tokens = make_model(family).train(), torch.randint(64, (2, 20))

    def gradients():
        loss = model(tokens, labels=tokens, use_cache=False).loss
        return torch.autograd.grad(loss, list(model.parameters()))

    stock = gradients()
    with patch(model), torch.profiler.profile() as profile:
        for ours, theirs in zip(gradients(), stock, strict=True):
            assert_close(ours, theirs, 2e-4)
    assert "causal_conv1d" in ran
    assert "lastbit::causal_conv1d_backward" in {event.name for event in profile.events()}


def test_a_patched_model_compiles_to_one_graph():
    model, tokens, targets = make_model("qwen3_5_text"), torch.randint(64, (1, 9)), set()
    model.set_attn_implementation("eager")  # The fused one takes another path when it is traced.

    def backend(graph, inputs):
        targets.update(str(node.target) for node in graph.graph.nodes)
        return graph

    with torch.no_grad(), patch(model):
        compiled = torch.compile(model, fullgraph=True, backend=backend)
        assert_same_bits(*(m(tokens, use_cache=False).logits for m in (compiled, model)))
    assert {"lastbit.causal_conv1d.default", "lastbit.gated_delta_rule.default"} <= targets


def test_an_exported_model_does_not_need_lastbit(ran):
    model, tokens = make_model("lfm2"), torch.randint(64, (1, 5))
    with patch(model):
        program = torch.export.export(model, (tokens,), {"use_cache": False})
    assert not ran and "torch.ops.aten.conv1d" in program.graph_module.code


def test_only_the_patched_model_changes_and_undoing_leaves_no_trace(ran):
    model, other, tokens = make_model("lfm2"), make_model("lfm2"), torch.randint(64, (1, 5))
    modeling = sys.modules[type(model).__module__]
    before = dict(vars(modeling))
    patch(model)
    lastbit.transformers.patch(model)
    duplicate = copy.deepcopy(model)
    other(tokens)
    unpatch(model)
    model(tokens)
    assert not ran
    duplicate(tokens)
    assert ran
    unpatch(duplicate)
    assert vars(modeling) == before and is_stock(modeling)
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in model.modules())


def test_float64_goes_to_the_stock_functions():
    model = make_model("lfm2").double()
    with patch(model) as applied:
        assert model(torch.randint(64, (1, 5))).logits.isfinite().all()
    assert not applied.calls


def test_a_model_with_nothing_to_replace_is_refused():
    with pytest.raises(ValueError, match="got a Linear without any"):
        patch(torch.nn.Linear(2, 2))


PACKABLE = ["mamba2", "lfm2", "qwen3_next", "qwen3_5_text", "bamba", "granitemoehybrid"]
MARKS = {
    "ids": {"return_seq_idx": True},
    "offsets": {"return_flash_attn_kwargs": True},
    "both": {"return_seq_idx": True, "return_flash_attn_kwargs": True},
    "ids_without_positions": {"return_seq_idx": True, "return_position_ids": False},
}


def packed_batch(marks, lengths=(5, 1, 4)):
    sequences = [torch.randint(1, 64, (length,)) for length in lengths]
    collator = transformers.DataCollatorWithFlattening(**MARKS[marks])
    batch = collator([{"input_ids": tokens.tolist()} for tokens in sequences])
    del batch["labels"]
    return sequences, batch


def logits_alone(model, sequences):
    return torch.cat([model(tokens[None], use_cache=False).logits for tokens in sequences], dim=1)


@pytest.mark.parametrize("marks", MARKS)
@pytest.mark.parametrize("family", PACKABLE)
@torch.no_grad()
def test_packed_sequences_equal_separate_ones(family, marks):
    model, (sequences, batch) = make_model(family), packed_batch(marks)
    expected = logits_alone(model, sequences)
    with patch(model):
        assert_close(model(**batch).logits, expected)
        assert_close(model(**batch, attention_mask=torch.ones(1, 10)).logits, expected)


@pytest.mark.parametrize("family", PACKABLE)
@torch.no_grad()
def test_several_packed_rows_with_padding_and_ids_that_return(family):
    model, tokens = make_model(family), torch.randint(1, 64, (2, 6))
    ids = torch.tensor([[0, 0, 0, 1, 0, 0], [3, 3, 4, 4, -1, -1]])
    expected = logits_alone(model, tokens.flatten()[:10].split([3, 1, 2, 2, 2]))
    with patch(model):
        assert_close(model(tokens, seq_idx=ids).logits.flatten(0, 1)[None, :10], expected)


@pytest.mark.parametrize("family", ["mamba2", "qwen3_5_text"])
def test_packed_training_with_checkpoints_gets_the_separate_gradients(family):
    model, (sequences, batch) = make_model(family).train(), packed_batch("offsets")
    parameters = list(model.parameters())
    expected = torch.autograd.grad(logits_alone(model, sequences).square().sum(), parameters)
    model.gradient_checkpointing_enable()
    with patch(model):
        grads = torch.autograd.grad(model(**batch).logits.square().sum(), parameters)
    for ours, theirs in zip(grads, expected, strict=True):
        assert_close(ours, theirs, 2e-4)


@pytest.mark.parametrize("marks", ["ids", "offsets"])
@pytest.mark.parametrize("family", ["mamba", "falcon_mamba", "jamba", "zamba"])
def test_a_family_without_a_packed_scan_raises(family, marks):
    model = make_model(family)
    with patch(model), torch.no_grad():
        with pytest.raises(ValueError, match="cannot keep packed ones apart"):
            model(**packed_batch(marks)[1], use_cache=False)
        assert model(**packed_batch(marks, [7])[1]).logits.isfinite().all()


@pytest.mark.parametrize(
    "message, changes",
    [
        ("use_cache: expected no cache", {"use_cache": True}),
        ("position_ids: expected", {"position_ids": torch.arange(10)[None]}),
        ("attention_mask: expected", {"attention_mask": (torch.arange(10) > 0)[None]}),
        ("seq_idx: expected the offsets'", {"seq_idx": (torch.arange(10) // 5)[None]}),
        ("seq_idx: expected shape", {"seq_idx": torch.zeros(1, 9, dtype=torch.int32)}),
        ("cu_seq_lens_q: expected offsets", {"cu_seq_lens_q": torch.tensor([0, 5, 9])}),
    ],
)
def test_packing_that_cannot_be_honoured_raises(message, changes):
    model = make_model("qwen3_5_text")
    with patch(model), pytest.raises(ValueError, match=message):
        model(**packed_batch("both")[1] | changes)


def test_an_option_that_no_kernel_honours_goes_to_the_stock_function():
    model = make_model("qwen3_5_text")
    with patch(model) as applied, torch.no_grad():
        model(torch.randint(64, (1, 5)), use_gate_in_kernel=True)
    assert not applied.calls


@pytest.mark.parametrize("family", ["lfm2", "qwen3_5_text"])
@torch.no_grad()
def test_models_are_pickled_and_loaded_while_one_is_patched(family, ran):
    model, other, tokens = make_model(family), make_model(family), torch.randint(64, (1, 5))
    with patch(model):
        loaded = pickle.loads(pickle.dumps(other))
        assert_same_bits(loaded(tokens).logits, other(tokens).logits)
        assert not ran
        file = io.BytesIO()
        torch.save(model, file)
        expected = model(tokens).logits
    ran.clear()
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert_same_bits(loaded(tokens).logits, expected)
    assert ran
    unpatch(loaded)
    assert is_stock(sys.modules[type(model).__module__])


class FailsToLoad:
    def __reduce__(self):
        return int, ("no number",)


def test_a_failed_load_or_a_dropped_model_leaves_no_patch():
    model = make_model("lfm2")
    modeling = sys.modules[type(model).__module__]
    with patch(model):
        data = pickle.dumps([model, FailsToLoad()])
    with pytest.raises(ValueError, match="no number"):
        pickle.loads(data)
    patch(make_model("lfm2"))
    gc.collect()
    assert is_stock(modeling)


def test_patching_and_pickling_without_the_kernels_package():
    run_python(f"""
import sys; sys.modules['kernels'] = None
import pickle, torch, transformers, lastbit
config = transformers.AutoConfig.for_model('lfm2', **{COMMON | FAMILIES["lfm2"][0]})
model = transformers.AutoModelForCausalLM.from_config(config)
with lastbit.transformers.patch(model) as applied:
    pickle.loads(pickle.dumps(model))(torch.ones(1, 3).long())
    model(torch.ones(1, 3).long())
assert applied.calls['causal_conv1d_fn'] == 1
""")
