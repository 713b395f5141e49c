import copy
import gc
import io
import pickle
import sys

import pytest
import torch
import transformers

import lastbit
from families import (
    FAMILIES,
    MARKS,
    assert_close,
    logits_alone,
    logits_by_call,
    make_model,
    packed_batch,
    small_options,
)
from lastbit import _form
from lastbit.transformers import patch, unpatch
from support import assert_same_bits, run_python

# The operations beside the convolution, in prefill and in decoding.
OPERATIONS = {
    "mamba": {"selective_scan", "fused_rms_norm"},
    "mamba2": {"selective_scan", "fused_rms_norm"},
    "lfm2": {"fused_rms_norm", "swiglu", "rope"},
    "kimi_linear": {"gated_delta_rule", "fused_rms_norm", "swiglu"},
    "qwen3_5_text": {"gated_delta_rule", "fused_rms_norm", "swiglu", "rope"},
}
every_family = pytest.mark.parametrize("family", OPERATIONS)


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


def is_stock(modeling):
    stock = modeling.causal_conv1d_fn
    replaced = vars(stock).get("forward") if isinstance(stock, torch.nn.Module) else stock
    return replaced is None or replaced.__code__.co_name != "switched"


@every_family
def test_logits_in_prefill_and_cached_decoding(family, ran):
    model, tokens, lengths = make_model(family), torch.randint(64, (2, 72)), [70, 1, 1]
    stock = list(logits_by_call(model, tokens, lengths))
    assert not ran
    with patch(model):
        ran.clear()
        for ours, theirs in zip(logits_by_call(model, tokens, lengths), stock, strict=True):
            assert_close(ours, theirs)
            convolution = "causal_conv1d_update" if ours.shape[1] == 1 else "causal_conv1d"
            gating = {"gdn_gating"} if family == "qwen3_5_text" and ours.shape[1] == 1 else set()
            assert ran == {convolution} | OPERATIONS[family] | gating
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


@pytest.mark.parametrize("family", ["mamba", "mamba2", "kimi_linear", "qwen3_5_text"])
@torch.no_grad()
def test_a_step_changes_the_cached_state_in_place(family, monkeypatch):
    model, in_place, run = make_model(family), [], _form.Form.run

    def watched(form, inputs, outputs, options):
        if form.operation in ("selective_scan", "gated_delta_rule"):
            in_place.append(outputs[1] is inputs[form.inputs.index("initial_state")])
        return run(form, inputs, outputs, options)

    with patch(model):
        monkeypatch.setattr(_form.Form, "run", watched)
        list(logits_by_call(model, torch.randint(64, (1, 4)), [3, 1]))
    assert in_place[-1] and not in_place[0]


@pytest.mark.parametrize("family", ["mamba", "mamba2", "kimi_linear", "qwen3_5_text"])
def test_a_step_leaves_out_the_mixers_own_forward(family, monkeypatch):
    """If this fails after an upgrade of transformers, read the new source and update `_steps`."""
    model = make_model(family)
    with patch(model):
        calls = logits_by_call(model, torch.randint(64, (1, 4)), [3, 1])
        next(calls)
        monkeypatch.setattr(transformers.Cache, "is_recording_past", None)  # The stock one asks.
        assert next(calls).isfinite().all()


@torch.no_grad()
def test_the_patch_reports_what_it_ran_and_what_it_left():
    model = make_model("nemotron_h")
    with patch(model) as applied:
        model(torch.randint(64, (1, 5)))
    assert "1 x mamba2_chunk_scan" in str(applied).partition("Left to PyTorch:")[0]
    assert applied.left == {"NemotronHMLP: a layer in none of lastbit's forms": 1}


@torch.no_grad()
def test_a_norm_with_another_formula_is_left_alone(monkeypatch):
    model, tokens = make_model("llama"), torch.randint(64, (1, 5))
    kind = type(model.model.norm)
    stock = kind.forward
    monkeypatch.setattr(kind, "forward", lambda norm, x: stock(norm, x - x.mean(-1, keepdim=True)))
    expected = model(tokens).logits
    with patch(model) as applied:
        assert_close(model(tokens).logits, expected)
    assert "rms_norm" not in applied.calls and applied.calls["gated_mlp"] == 2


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
        ran.clear()
        program = torch.export.export(model, (tokens,), {"use_cache": False})
    assert not ran and "torch.ops.aten.conv1d" in program.graph_module.code


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens):
        return self.model(tokens, use_cache=False).logits


def test_exported_models_can_keep_the_operators_and_run_in_a_fresh_process(tmp_path):
    short, long = torch.randint(64, (1, 5)), torch.randint(64, (1, 70))
    for family, operations in OPERATIONS.items():
        model = Logits(make_model(family))
        model.model.set_attn_implementation("eager")
        with torch.no_grad(), patch(model, export=True):
            length = {"tokens": {1: torch.export.Dim.DYNAMIC}}
            program = torch.export.export(model, (short,), dynamic_shapes=length)
            torch.save([(x, model(x)) for x in (short, long)], tmp_path / f"{family}.pt")
        for operation in {"causal_conv1d", *operations}:
            assert f"torch.ops.lastbit.{operation}." in program.graph_module.code
        torch.export.save(program, tmp_path / f"{family}.pt2")
    run_python(f"""
import sys, torch, lastbit
sys.modules["transformers"] = None
for family in {list(OPERATIONS)}:
    model = torch.export.load(f"{tmp_path}/{{family}}.pt2").module()
    for tokens, logits in torch.load(f"{tmp_path}/{{family}}.pt"):
        lastbit.testing.assert_equal(model(tokens).detach(), logits)
""")
    with pytest.raises(TypeError, match="export: expected a bool, got str"):
        patch(model, export="no")


def test_only_the_patched_model_changes_and_undoing_leaves_no_trace(ran):
    model, other, tokens = make_model("lfm2"), make_model("lfm2"), torch.randint(64, (1, 5))
    modeling = sys.modules[type(model).__module__]
    before = dict(vars(modeling))
    patch(model)
    lastbit.transformers.patch(model)
    duplicate = copy.deepcopy(model)
    ran.clear()
    other(tokens)
    unpatch(model)
    model(tokens)
    assert not ran
    duplicate(tokens)
    assert ran
    unpatch(duplicate)
    assert vars(modeling) == before and is_stock(modeling)
    assert b"lastbit" not in pickle.dumps(model)


def test_float64_goes_to_the_stock_functions():
    model = make_model("lfm2").double()
    with patch(model) as applied:
        assert model(torch.randint(64, (1, 5))).logits.isfinite().all()
    assert not applied.calls and applied.left["causal_conv1d_fn: in torch.float64"] == 1


def test_a_model_with_nothing_to_replace_is_refused():
    with pytest.raises(ValueError, match="got a Linear without any"):
        patch(torch.nn.Linear(2, 2))


def test_a_model_with_another_recurrence_refuses_packed_sequences():
    config = transformers.AutoConfig.for_model("xlstm", **small_options("xlstm"))
    model = transformers.AutoModelForCausalLM.from_config(config)
    with patch(model), pytest.raises(ValueError, match="xLSTMModel cannot keep packed ones apart"):
        model(**packed_batch("positions")[1])


PACKABLE = ["mamba", "mamba2", "lfm2", "qwen3_5_text", "bamba", "llama"]


@pytest.mark.parametrize("marks", MARKS)
@pytest.mark.parametrize("family", PACKABLE)
@torch.no_grad()
def test_packed_sequences_equal_separate_ones(family, marks):
    model, (sequences, batch) = make_model(family), packed_batch(marks)
    expected = logits_alone(model, sequences)
    with patch(model):
        assert_close(model(**batch).logits, expected)
        assert_close(model.forward(**batch, attention_mask=torch.ones(1, 10)).logits, expected)
        assert_close(model.lm_head(model.base_model.forward(**batch)[0]), expected)


@pytest.mark.parametrize("family", ["mamba2", "llama"])
@torch.no_grad()
def test_positions_that_only_pad_or_skip_mark_nothing(family):
    model, tokens = make_model(family), torch.randint(1, 64, (2, 5))
    options = {"position_ids": torch.tensor([[1, 1, 0, 1, 2], [0, 1, 1, 7, 8]]), "use_cache": True}
    options["attention_mask"] = torch.tensor([[0, 0, 1, 1, 1], [1, 1, 0, 1, 1]])
    expected = model(tokens, **options).logits
    with patch(model):
        assert_close(model(tokens, **options).logits[:, 2:], expected[:, 2:])
        options["position_ids"][1, 3] = 0
        with pytest.raises(ValueError, match="use_cache: expected no cache"):
            model(tokens, **options)


@torch.no_grad()
def test_a_compiled_model_takes_seq_idx_and_refuses_positions_alone():
    model, (sequences, batch) = make_model("mamba2"), packed_batch("ids")
    expected = logits_alone(model, sequences)
    with patch(model):
        compiled = torch.compile(model, fullgraph=True, backend="eager")
        assert_close(compiled(**batch).logits, expected)
        with pytest.raises(RuntimeError, match="position_ids: expected seq_idx too"):
            compiled(batch["input_ids"], position_ids=batch["position_ids"], use_cache=False)


@pytest.mark.parametrize("family", PACKABLE)
@torch.no_grad()
def test_several_packed_rows_with_padding_and_ids_that_return(family):
    model, tokens = make_model(family), torch.randint(1, 64, (2, 6))
    ids = torch.tensor([[0, 0, 0, 1, 0, 0], [3, 3, 4, 4, -1, -1]])
    expected = logits_alone(model, tokens.flatten()[:10].split([3, 1, 2, 2, 2]))
    with patch(model):
        assert_close(model(tokens, seq_idx=ids).logits.flatten(0, 1)[None, :10], expected)


@pytest.mark.parametrize("family", ["mamba2", "qwen3_5_text", "llama"])
def test_packed_training_with_checkpoints_gets_the_separate_gradients(family):
    model, (sequences, batch) = make_model(family).train(), packed_batch("offsets")
    parameters = list(model.parameters())
    expected = torch.autograd.grad(logits_alone(model, sequences).square().sum(), parameters)
    model.gradient_checkpointing_enable()
    with patch(model):
        grads = torch.autograd.grad(model(**batch).logits.square().sum(), parameters)
    for ours, theirs in zip(grads, expected, strict=True):
        assert_close(ours, theirs, 2e-4)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_mamba_1_refuses_packed_training_since_a_checkpoint_would_lose_the_marks(is_reentrant):
    model = make_model("mamba").train()
    model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    with patch(model), pytest.raises(ValueError, match="MambaMixer cannot keep packed ones apart"):
        model(**packed_batch("ids")[1])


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
    assert applied.left["torch_chunk_gated_delta_rule: with use_gate_in_kernel"] == 1


@pytest.mark.parametrize("family", ["lfm2", "qwen3_5_text"])
@torch.no_grad()
def test_models_are_pickled_and_loaded_while_one_is_patched(family, ran):
    model, other, tokens = make_model(family), make_model(family), torch.randint(64, (1, 5))
    with patch(model):
        ran.clear()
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
config = transformers.AutoConfig.for_model('lfm2', **{small_options("lfm2") | FAMILIES["lfm2"]})
model = transformers.AutoModelForCausalLM.from_config(config)
with lastbit.transformers.patch(model) as applied:
    pickle.loads(pickle.dumps(model))(torch.ones(1, 3).long())
    model(torch.ones(1, 3).long())
assert applied.calls['causal_conv1d_fn'] == 1
""")
