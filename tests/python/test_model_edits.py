"""A patched model among other models, threads, interruptions, edits and copies."""

import concurrent.futures
import copy
import functools
import inspect
import pickle
import sys
import types

import pytest
import torch
import transformers
from torch import nn

import lastbit
from families import MAMBA_1, MAMBA_2, assert_close, logits_alone, make_model, packed_batch
from lastbit.transformers import Patch, _sources, patch, unpatch
from support import assert_same_bits

TOKENS = torch.arange(3, 13)[None]


@torch.no_grad()
def logits(model, tokens=TOKENS):
    return model(tokens, use_cache=False).logits


def modeling_of(model):
    return sys.modules[type(model).__module__]


@pytest.mark.parametrize("family", ["mamba", "mamba2", "qwen3_5_text", "llama"])
def test_no_state_outlives_an_interrupted_call(family):
    model, other, (_, batch) = make_model(family), make_model(family), packed_batch("ids")
    stock = logits(other)

    def interrupt(*_):
        raise KeyboardInterrupt

    with patch(model):
        expected = logits(model)
        for name, layer in model.named_modules():
            if isinstance(layer, (nn.Linear, nn.Embedding)) and "dt_proj" not in name:
                with layer.register_forward_hook(interrupt), pytest.raises(KeyboardInterrupt):
                    model(**batch)
                assert_same_bits((logits(other), logits(model)), (stock, expected))


@pytest.mark.parametrize("family", ["mamba", "qwen3_5_text"])
@pytest.mark.parametrize("in_a_thread", [False, True])
@torch.no_grad()
def test_calls_from_inside_a_packed_call_are_on_their_own(family, in_a_thread):
    model, other, (sequences, batch) = make_model(family), make_model(family), packed_batch("ids")
    alone, stock, seen, is_inside = logits_alone(model, sequences), logits(other), [], []

    def call_both(*_):
        if not is_inside:
            is_inside.append(True)
            both = lambda: seen.append((logits(other), logits(model)))  # noqa: E731
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                pool.submit(both).result() if in_a_thread else both()
            is_inside.clear()

    with patch(model):
        expected = logits(model)
        for layer in model.modules():
            if isinstance(layer, (nn.Linear, nn.Embedding)):
                layer.register_forward_hook(call_both)
        assert_close(model(**batch).logits, alone)
    assert len(seen) > 5
    assert_same_bits(seen, [(stock, expected)] * len(seen))


class Adapter(nn.Module):
    def __init__(self, base_layer, dtype=torch.float32):
        super().__init__()
        self.base_layer, self.dtype = base_layer, dtype

    def forward(self, x):
        return (self.base_layer(x) * 1.5).to(self.dtype)


def mlp(model):
    return model.model.layers[0].mlp


def gated_norm(model):
    return next(x for x in model.modules() if type(x).__name__.endswith("RMSNormGated"))


def doubled(function):
    return functools.wraps(function)(lambda *args, **kwargs: 2 * function(*args, **kwargs))


EDITS = {
    "activation": ("llama", lambda m: setattr(mlp(m), "act_fn", nn.ReLU())),
    "activation's forward": ("llama", lambda m: setattr(mlp(m).act_fn, "forward", torch.tanh)),
    "activation's hook": ("llama", lambda m: mlp(m).act_fn.register_forward_hook(lambda *x: -x[2])),
    "adapter": ("llama", lambda m: setattr(mlp(m), "up_proj", Adapter(mlp(m).up_proj))),
    "narrow adapter": (
        "llama",
        lambda m: setattr(mlp(m), "up_proj", Adapter(mlp(m).up_proj, torch.half)),
    ),
    "eps": ("llama", lambda m: setattr(m.model.norm, "variance_epsilon", 3.0)),
    "eps as a tensor": (
        "llama",
        lambda m: setattr(m.model.norm, "variance_epsilon", torch.tensor(3.0)),
    ),
    "one weight": (
        "llama",
        lambda m: setattr(m.model.norm, "weight", nn.Parameter(torch.tensor([2.0]))),
    ),
    "parametrized weight": (
        "llama",
        lambda m: nn.utils.parametrize.register_parametrization(m.model.norm, "weight", nn.Tanh()),
    ),
    "norm's method": ("qwen3_5_text", lambda m: setattr(m.model.norm, "_norm", torch.tanh)),
    "norm's gate": ("kimi_linear", lambda m: setattr(gated_norm(m), "activation", "silu")),
    "norm's groups": ("mamba2", lambda m: setattr(gated_norm(m), "group_size", 8)),
    "mixer's norm": ("mamba2", lambda m: setattr(gated_norm(m), "forward", torch.mul)),
    "mixer's activation": (
        "mamba2",
        lambda m: setattr(m.backbone.layers[0].mixer, "activation", "gelu"),
    ),
    "mixer's projection": (
        "mamba",
        lambda m: setattr(x := m.backbone.layers[0].mixer, "x_proj", Adapter(x.x_proj)),
    ),
}


@torch.no_grad()
def prefill_and_step(model):
    first = model(TOKENS[:, :-1], cache=(cache := transformers.DynamicCache(config=model.config)))
    return torch.cat([first.logits, model(TOKENS[:, -1:], cache=cache).logits], dim=1)


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_after_patch_counts(edit):
    family, change = EDITS[edit]
    model = make_model(family)
    before = prefill_and_step(model)
    with patch(model):
        change(model)
        actual = prefill_and_step(model)
    assert_close(actual, prefill_and_step(model), 1e-3 if "narrow" in edit else 2e-5)
    assert (actual - before).abs().max() > 0.01


def test_a_cast_after_patch_gives_the_bits_of_a_cast_before_it():
    model = make_model("qwen3_5_text")
    other = copy.deepcopy(model).bfloat16()
    with patch(model) as applied, patch(other):
        assert_same_bits(prefill_and_step(model.bfloat16()), prefill_and_step(other))
    assert not applied.left


# A function, and a change of its source.
CHANGES = [
    ("mamba", "causal_conv1d_fn", "return out.to", "return out.clamp(max=0.5).to"),
    ("mamba", "causal_conv1d_update", "return out.to", "return 2 * out.to"),
    (
        "mamba",
        "causal_conv1d_forward",
        "    seq_len =",
        "    hidden_states = -hidden_states\n    seq_len =",
    ),
    ("mamba", "mamba_selective_scan", "F.silu(z)", "F.gelu(z)"),
    ("mamba", "mamba_selective_state_update", "F.silu(z)", "F.gelu(z)"),
    ("mamba", "mamba_scan_forward", "A = -torch", "A = -2 * torch"),
    ("mamba2", "segment_sum", "return tensor_segsum", "return 2 * tensor_segsum"),
    ("qwen3_5_text", "l2norm", "x * inv_norm", "x * inv_norm / 2"),
    ("kimi_linear", "l2norm", "+ eps", "+ 0.5"),
    ("llama", "rotate_half", "(-x2, x1)", "(x2, -x1)"),
]


@pytest.mark.parametrize("family, name, old, new", CHANGES)
@pytest.mark.parametrize("who", ["a later release", "the program", "the program after patch"])
def test_a_function_with_another_body_is_left_alone(family, name, old, new, who, monkeypatch):
    model = make_model(family)
    modeling, before = modeling_of(model), prefill_and_step(model)
    source = inspect.getsource(_sources.plain(getattr(modeling, name)))
    source = source[source.index("def ") :].replace(old, new)
    file, defined = modeling.__file__ if who == "a later release" else "program.py", {}
    exec(compile(source, file, "exec"), vars(modeling), defined)
    applied = patch(model) if "after" in who else None
    with monkeypatch.context() as context:
        context.setattr(modeling, name, defined[name])
        applied = applied or patch(model)
        actual = prefill_and_step(model)
        expected = prefill_and_step(copy_unpatched(model))
    applied.undo()
    assert_close(actual, expected)
    assert (actual - before).abs().max() > 1e-3
    if "after" not in who and name != "causal_conv1d_forward":
        assert any("a function in none of lastbit's forms" in reason for reason in applied.left)


def copy_unpatched(model):
    unpatch(other := copy.deepcopy(model))
    return other


def test_a_wrapper_around_a_mixers_forward_runs_in_decoding_too(monkeypatch):
    model = make_model("mamba2")
    kind = type(model.backbone.layers[0].mixer)
    monkeypatch.setattr(kind, "forward", doubled(kind.forward))
    expected = prefill_and_step(model)
    with patch(model) as applied:
        assert_close(prefill_and_step(model), expected)
    assert applied.calls["mamba2_selective_state_update"] == 2


def test_undoing_keeps_what_the_program_has_put_in_place(monkeypatch):
    model = make_model("llama")
    kind = type(model.model.norm)
    monkeypatch.setattr(kind, "forward", kind.forward)
    with patch(model):
        kind.forward = mine = doubled(kind.forward)
    assert kind.forward is mine


@torch.no_grad()
def test_layers_with_a_forward_of_their_own_are_served_as_accelerate_leaves_them():
    model, (sequences, batch) = make_model("mamba"), packed_batch("ids")
    alone = logits_alone(model, sequences)
    for layer in (x for x in model.modules() if not isinstance(x, nn.ModuleList)):
        layer.forward = layer.forward
    with patch(model):
        assert_close(model(**batch).logits, alone)
        assert "input_ids" in inspect.signature(model.forward).parameters
        for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            assert_close(other(**batch).logits, alone)
            unpatch(other)
    assert all(isinstance(layer.forward, types.MethodType) for layer in model.modules())


@pytest.mark.parametrize("edit", ["layer", "function", "dtype"])
def test_packing_is_refused_where_an_edit_has_brought_the_stock_code_back(edit, monkeypatch):
    model = make_model("mamba")
    with patch(model), monkeypatch.context() as context:
        if edit == "layer":
            model.backbone.layers[1] = make_model("mamba").backbone.layers[1]
        elif edit == "function":
            context.setattr(modeling_of(model), "causal_conv1d_fn", lambda x, *_, **__: x)
        else:
            model.double()
        with pytest.raises(ValueError, match="keep packed"):
            model(**packed_batch("ids")[1])


@pytest.mark.parametrize("family", [*MAMBA_1, *MAMBA_2, "qwen3_5_text", "kimi_linear"])
@pytest.mark.parametrize("length", [1, 4])
def test_backward_after_a_cached_prefix(family, length):
    """The oracle is one stock call, in which no gradient reaches the prefix's embeddings."""
    model = make_model(family)
    embedded = model.get_input_embeddings()(TOKENS).detach()
    prefix, rest = embedded[:, :-length], embedded[:, -length:].clone().requires_grad_()
    whole = model(inputs_embeds=torch.cat([prefix, rest], dim=1), use_cache=False).logits
    expected = torch.autograd.grad(whole[:, -length:].square().sum(), rest)[0]
    options = {"cache": transformers.DynamicCache(config=model.config), "use_cache": True}
    with patch(model):
        with torch.no_grad():
            model(inputs_embeds=prefix, **options)
        options["position_ids"] = torch.arange(10)[None, -length:]
        loss = model(inputs_embeds=rest, **options).logits.square().sum()
    assert_close(torch.autograd.grad(loss, rest)[0], expected, 2e-4)


@pytest.mark.parametrize("family", ["qwen3_5_text", "mamba"])
def test_each_part_is_pickled_and_copied_alone(family):
    model = make_model(family)
    sizes = [len(pickle.dumps(layer)) for layer in model.modules()]
    with patch(model):
        for layer, size in zip(model.modules(), sizes, strict=True):
            assert len(pickle.dumps(layer)) < size + 500 + 150 * len([*layer.modules()])
        norm = next(
            layer
            for name, layer in model.named_modules()
            if name.endswith("layernorm") or name.endswith("0.norm")
        )
        x = torch.randn(3, len(norm.weight))
        expected, copies = norm(x), [copy.deepcopy(norm), pickle.loads(pickle.dumps(norm))]
    for other in copies:
        assert_same_bits(other(x), expected)
        assert other._lastbit.patch.calls == {"rms_norm": 1}
        unpatch(other)


def test_a_copied_patch_undoes_its_copied_model():
    model = make_model("lfm2")
    stock = logits(model)
    with patch(model) as applied:
        other, its_patch = copy.deepcopy((model, applied))
    logits(other)
    assert its_patch.calls["gated_mlp"] == 2 and not its_patch.left and not applied.calls
    its_patch.undo()
    assert_same_bits(logits(other), stock)


def test_a_pickle_of_release_0_1_opens_patched():
    """It had hooks on each mixer, and a patch that named the modeling files."""
    model = make_model("lfm2")
    stock, old, mixer = logits(model), Patch("portable"), model.model.layers[0].conv
    old._hooks += [
        mixer.register_forward_pre_hook(old._enter_layer),
        mixer.register_forward_hook(old._leave_layer),
    ]
    old._modules = [modeling_of(model).__name__]
    loaded, its_patch = pickle.loads(pickle.dumps((model, old)))
    assert_close(logits(loaded), stock)
    assert its_patch.calls == {"causal_conv1d_fn": 1}
    unpatch(loaded)
    assert b"lastbit" not in pickle.dumps(loaded)


def test_weights_at_odd_addresses_are_moved_once():
    model = make_model("mamba")
    with patch(model):
        expected = logits(model)
    for weight in model.parameters():
        memory = bytearray(1) + weight.detach().numpy().tobytes()
        if weight.ndim != 2 or weight.shape == (64, 8):
            weight.data = torch.frombuffer(memory, dtype=torch.float32, offset=1).view(weight.shape)
    with patch(model):
        assert not any(weight.data_ptr() % 4 for weight in model.parameters())
        assert_same_bits(logits(model), expected)


def test_gpt2_has_nothing_to_replace():
    model = transformers.GPT2Model(
        transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=8)
    )
    kinds = {type(layer): type(layer).forward for layer in model.modules()}
    with pytest.raises(ValueError, match="got a GPT2Model without any"):
        patch(model)
    assert all(kind.forward is forward for kind, forward in kinds.items())
    assert b"lastbit" not in pickle.dumps(model)


def test_patching_inside_as_gpu_replaces_as_much_and_only_the_calls_are_reported():
    model = make_model("qwen3_5_text")
    with lastbit.as_gpu() as report, patch(model) as applied:
        assert not applied.left and not report.outside
        logits(model)
    assert report.outside["patch: torch_chunk_gated_delta_rule on lastbit's kernel"] == 1
