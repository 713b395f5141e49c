import copy
import sys

import pytest
import torch
import transformers

import lastbit
from lastbit import _form
from lastbit.transformers import patch, unpatch
from support import assert_same_bits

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
every_family = pytest.mark.parametrize("family", FAMILIES)


def make_model(family):
    config = transformers.AutoConfig.for_model(family, **COMMON, **FAMILIES[family][0])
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
    with patch(model):
        for ours, theirs in zip(gradients(), stock, strict=True):
            assert_close(ours, theirs, 2e-4)
    assert "causal_conv1d_backward" in ran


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
    assert vars(modeling) == before
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in model.modules())


def test_float64_goes_to_the_stock_functions():
    model = make_model("lfm2").double()
    with patch(model) as applied:
        assert model(torch.randint(64, (1, 5))).logits.isfinite().all()
    assert not applied.calls


def test_a_model_with_nothing_to_replace_is_refused():
    with pytest.raises(ValueError, match="got a Linear without any"):
        patch(torch.nn.Linear(2, 2))
