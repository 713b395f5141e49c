"""A call has the same bits, refusals and order of cost with gradients on as off."""

import contextlib
import itertools
import random

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

import lastbit
from examples import EXAMPLES, delta_shapes, indices, mamba_shapes
from lastbit import _catalog, _form
from lastbit.compat import causal_conv1d as package
from lastbit.compat import causal_conv1d_triton as port
from lastbit.compat.fla.ops import gated_delta_rule as fla
from lastbit.compat.mamba_ssm.ops.triton.mamba3.mamba3_siso_step import mamba3_siso_step
from support import assert_same_bits

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
X, STATE, ROWS, HEADS, TABLE = (2, 2, 8), (2, 8, 4), (3, 8), (2, 3, 2, 8), (1, 3, 1, 6)
CONV = [X, (4, 8), (8,), STATE]
CHANNEL_FIRST = [(2, 8, 2), (8, 4), (8,), (2, 8, 3)]
STREAM = [*mamba_shapes(1, 3, 2), (2, 4)]


def conv(x, weight, bias, state, **options):
    return lastbit.causal_conv1d(x, weight, bias, initial_state=state, activation="silu", **options)


def mamba(tensors, final):
    offsets = indices([0, 0, 3], tensors[0])  # The empty sequence hands its state on.
    return lastbit.mamba3_siso(
        *tensors[:11], initial_state=tensors[11:], final_state=final, cu_seqlens=offsets
    )


def delta(*t, **options):
    return lastbit.gated_delta_rule(*t[:5], initial_state=t[5], l2norm=True, **options)


# Each is (shapes, function). A function may change any of its arguments.
FORMS = {name: (example.shapes, example.ours) for name, example in EXAMPLES.items()} | {
    "convert": ([ROWS] * 2, lambda x, y: lastbit.elementwise(x, "exp_fast", out=y)),
    "divide_in_place": ([ROWS] * 2, lambda x, d: lastbit.elementwise(x, "div_full", d, out=d)),
    "matmul_on_accumulator": (
        [ROWS, (8, 5), (3, 5)],
        lambda a, b, c: lastbit.matmul(a, b, accumulator=c, order="tf32", out=c),
    ),
    "row_sum_out": ([ROWS, (3,)], lambda x, y: lastbit.row_sum(x, out=y)),
    "softmax_in_place": ([ROWS], lambda x: lastbit.softmax(x, out=x)),
    "attention_out": (
        [ROWS, (5, 8), (5, 8), ROWS],
        lambda q, k, v, y: lastbit.attention(q, k, v, key_rows=[[4, -1, 0]], out=y),
    ),
    "layer_norm_statistics": ([ROWS, (8,)], lastbit.layer_norm_with_statistics),
    "binary_in_place": ([ROWS] * 2, lambda a, b: lastbit.binary(a, b, "maximum", out=b)),
    "fma_in_place": ([ROWS] * 2, lambda a, c: lastbit.fma(a, 0.3, c, out=c)),
    "swiglu_on_value": ([ROWS] * 2, lambda g, v: lastbit.swiglu(g, v, out=v)),
    "swiglu_rn": ([ROWS], lastbit.swiglu_rn),
    "residual_on_stream": ([ROWS, (8,), ROWS], lambda b, s, r: lastbit.residual(b, s, r, out=r)),
    "norm_on_stream": (
        [ROWS, (8,), ROWS],
        lambda x, w, r: lastbit.fused_rms_norm(x, w, residual=r, out=x, summed=r),
    ),
    "rope_in_place": ([HEADS, (3, 4), (3, 4)], lambda x, *t: lastbit.rope(x, *t, out=x)),
    "cast_rope_in_place": ([HEADS, TABLE, TABLE], lambda x, *r: lastbit.cast_rope(x, r, out=x)),
    "rms_rope_apart": (
        [HEADS, HEADS, TABLE, TABLE],
        lambda q, k, *r: lastbit.rms_rope_(q, k, r, 0),
    ),
    "frames_out": (
        [(2, 1, 1, 3, 3), (1, 1, 2, 3, 3)],
        lambda x, y: lastbit.silu_pad_frames(x, 1, 2.0, None, None, out=y),
    ),
    "gating_out": (
        [ROWS, ROWS, (8,), (8,), ROWS, ROWS],
        lambda *t: lastbit.gdn_gating(*t[:4], beta=2, out=t[4:]),
    ),
    "conv_in_place": (CONV, lambda *t: conv(*t, final_state=t[3])),
    "conv_in_an_equal_view": (CONV, lambda *t: conv(*t, final_state=t[3][:])),
    "conv_out": ([*CONV, X, STATE], lambda *t: conv(*t[:4], out=t[4], final_state=t[5])),
    "conv_ids": (CONV, lambda *t: conv(*t, final_state=t[3], seq_idx=[[0, 1], [0, -1]])),
    "states_in_place": (
        [X, STATE],
        lambda x, s: lastbit.causal_conv1d_states(x, initial_state=s, out=s),
    ),
    "update_pool": (
        [(3, 8), (5, 8, 3), (4, 8), (3, 8)],
        lambda x, s, w, y: lastbit.causal_conv1d_update(x, s, w, state_indices=[-1, 4, 0], out=y),
    ),
    "update_only_padding": (
        [(2, 8), (5, 8, 3), (4, 8)],
        lambda *t: lastbit.causal_conv1d_update(*t, state_indices=[-1, -1], cache_seqlens=[1, 5]),
    ),
    "update_bdt": (
        CHANNEL_FIRST,
        lambda x, w, b, s: lastbit.causal_conv1d_update_bdt_impl(x, s, w, b, True),
    ),
    "backward": ([*CONV[:3], X], lambda *t: lastbit.causal_conv1d_backward(*t[:3], dy=t[3])),
    "package": (CHANNEL_FIRST, lambda *t: package.causal_conv1d_fn(*t[:3], None, t[3], True, t[3])),
    "port": (CHANNEL_FIRST, lambda *t: port.causal_conv1d_fn(*t[:3], None, t[3], True)),
    "package_update": (CHANNEL_FIRST, lambda x, w, b, s: package.causal_conv1d_update(x, s, w, b)),
    "mamba3_in_place": (STREAM[:-1], lambda *t: mamba(t, t[11:])),
    "mamba3_stream_in_place": (STREAM, lambda *t: mamba(t, t[11:])),
    "mamba3_stream_to_four_parts": (STREAM, lambda *t: mamba(t, t[11:15])),
    "mamba3_step": (
        [tuple(n for n in shape if n != 1) for shape in mamba_shapes(2, 1, 2)],
        lambda *t: mamba3_siso_step(*t[:11], t[11:]),
    ),
    "delta_in_place": (delta_shapes(2, 3, 2), lambda *t: delta(*t, final_state=t[5])),
    "delta_packed_pool": (
        delta_shapes(1, 5, 4),
        lambda *t: delta(*t, cu_seqlens=[0, 2, 2, 5], state_indices=[-1, 1, 3]),
    ),
    "mamba3_pool": (
        mamba_shapes(2, 3, 4),
        lambda *t: lastbit.mamba3_siso(
            *t[:11], initial_state=t[11:], state_indices=[3, 1], pad_slot=1
        ),
    ),
    "fla_v_first": (
        [*delta_shapes(2, 3, 2)[:5], (2, 4, 6, 8)],
        lambda *t: fla.chunk_gated_delta_rule(*t[:5], None, t[5], True, True, True, True, True),
    ),
}


def mixed_inputs(shapes, seed, device):
    """Mostly one dtype, with some others among them, and in odd trials a NaN with a payload."""
    draw = random.Random(seed)
    main, mixing = DTYPES[seed % 3], draw.choice([0, 0.3, 0.6])
    inputs = []
    for shape in shapes:
        x = torch.randn(shape).to(draw.choice(DTYPES) if draw.random() < mixing else main)
        if seed % 2 == 1 and draw.random() < 0.4:
            x.view(torch.int32 if x.element_size() == 4 else torch.int16).view(-1)[-1] = -3
        inputs.append(x.to(device))
    return inputs


def outcome(function, inputs, wanted):
    """The results, or the refusal, and what became of the inputs."""
    copies = [x.clone().requires_grad_(w).clone() for x, w in zip(inputs, wanted, strict=True)]
    try:
        return None, function(*copies), copies
    except (TypeError, ValueError) as error:
        return repr(error), None, copies


@pytest.mark.parametrize("name", FORMS)
def test_every_form_has_the_same_bits_and_refusals(name, device):
    shapes, function = FORMS[name]
    accepted = 0
    for seed in range(24):
        inputs = mixed_inputs(shapes, seed, device)
        refusal, *expected = outcome(function, inputs, [False] * len(inputs))
        one = [i == seed % len(inputs) for i in range(len(inputs))]
        for wanted in (one, [True] * len(inputs)):
            error, *actual = outcome(function, inputs, wanted)
            assert error == refusal
            assert_same_bits(actual, expected)
        accepted += refusal is None
    assert accepted >= 2


def test_the_sweep_reaches_every_operation(monkeypatch):
    reached, run = set(), _form.Form.run
    monkeypatch.setattr(_form.Form, "run", lambda f, *a: reached.add(f.operation) or run(f, *a))
    for shapes, function in FORMS.values():
        outcome(function, [torch.randn(shape) for shape in shapes], [False] * len(shapes))
    assert reached == set(_catalog.CATALOG)


@pytest.mark.parametrize("name", ["conv_in_place", "update_pool", "mamba3_stream_in_place"])
def test_a_compiled_call_with_gradients_keeps_a_float32_state(name):
    shapes, function = FORMS[name]
    inputs = [torch.randn(shape).bfloat16() for shape in shapes]
    for position in {"conv_in_place": [3], "update_pool": [1]}.get(name, range(11, 16)):
        inputs[position] = torch.randn(shapes[position])
    torch._dynamo.reset()
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    first = [i == 0 for i in range(len(inputs))]
    assert_same_bits(
        outcome(compiled, inputs, first), outcome(function, inputs, [False] * len(inputs))
    )


@pytest.mark.parametrize("needs_grad", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        lambda x: lastbit.rms_rope_(x, x, None, 1e-6),
        lambda x: lastbit.swiglu(x, out=x[..., 1:5]),
        lambda x: lastbit.residual(x[0], x[0, 0, 0], x[1], out=x[0]),
        lambda x: lastbit.causal_conv1d(x[0], x[1, 0], out=x[0]),
        lambda x: lastbit.swiglu(x[0], out=x[1, :1, :, :4].expand(3, 2, 4)),
    ],
)
def test_overlaps_are_refused(call, needs_grad):
    original = torch.randn(HEADS, requires_grad=needs_grad)
    x = original.clone()
    with pytest.raises(ValueError, match="expected no overlap"):
        call(x)
    assert_same_bits(x, original)


@pytest.mark.parametrize("slots", [[0, 3], [1, 1]])
def test_bad_slots_are_refused_with_gradients(slots):
    pool, weight = torch.ones(3, 8, 3), torch.ones(4, 8, requires_grad=True)

    def step(slots):
        return lastbit.causal_conv1d_update(torch.zeros(2, 8), pool, weight, state_indices=slots)

    with pytest.raises(ValueError, match="state_indices: expected"):
        step(slots)
    with pytest.raises(RuntimeError, match="state_indices: expected"):
        torch.compile(step, fullgraph=True, backend="aot_eager")(torch.tensor(slots))
    assert (pool == 1).all()


def test_nothing_is_written_if_autograd_forbids_a_later_tensor():
    q, leaf = torch.ones(HEADS), torch.ones(HEADS, requires_grad=True)
    for k in (leaf, leaf[:, :, :1], (leaf * 1).chunk(2, dim=2)[0]):
        with pytest.raises(RuntimeError, match="k: expected a tensor that can be written"):
            lastbit.rms_rope_(q, k, None, 3)
    assert (q == 1).all()


class Allocations(TorchDispatchMode):
    """Counts the elements of the new tensors that PyTorch's operations return."""

    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        results = function(*args, **kwargs or {})
        if all(returned.alias_info is None for returned in function._schema.returns):
            self.elements += sum(x.numel() for x in tree_leaves(results) if torch.is_tensor(x))
        return results


@pytest.mark.parametrize("name, position", [("update_pool", 1), ("delta_packed_pool", 5)])
def test_the_cost_of_a_pool_is_that_of_the_rows_used(name, position):
    shapes, function = FORMS[name]
    counts = []
    for slots in (8, 4096):
        inputs = [torch.randn(shape) for shape in shapes]
        inputs[position] = torch.randn(slots, *shapes[position][1:])
        inputs[2].requires_grad_()
        with Allocations() as allocations:
            tree_leaves(function(*inputs))[0].sum().backward()
        counts.append(allocations.elements)
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize("operation", ["gated_delta_rule", "mamba3_siso", "causal_conv1d_states"])
def test_the_cost_of_a_packed_backward_is_linear(operation):
    def allocated(sequences):
        tokens = 4 * sequences
        shapes, run = {
            "gated_delta_rule": (delta_shapes(1, tokens, sequences), delta),
            "mamba3_siso": (
                mamba_shapes(1, tokens, sequences),
                lambda *t, **o: lastbit.mamba3_siso(*t[:11], initial_state=t[11:], **o),
            ),
            "causal_conv1d_states": (
                [(1, tokens, 8), (sequences, 8, 4)],
                lambda x, s, **o: lastbit.causal_conv1d_states(x, initial_state=s, **o),
            ),
        }[operation]
        inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
        loss = tree_leaves(run(*inputs, cu_seqlens=torch.arange(0, tokens + 1, 4)))[0].sum()
        with torch.profiler.profile(profile_memory=True) as profile:
            loss.backward()
        return sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())

    assert 0 < allocated(40) < 1.2 * 8 * allocated(5)


@pytest.mark.parametrize("name, position", [("update_pool", 1), ("delta_packed_pool", 5)])
def test_padding_adds_nothing_to_any_gradient(name, position):
    shapes, function = FORMS[name]
    clean = [torch.randn(shape) for shape in shapes]
    dirty = [x.clone() for x in clean]
    if name == "update_pool":
        dirty[0][0] = torch.nan
    else:
        dirty[position][0] = torch.nan  # The slot that padding would be clamped to.
        for x in dirty[:5]:
            x[:, :2] = torch.nan
    grads = []
    for inputs in (clean, dirty):
        y = tree_leaves(function(*(x.requires_grad_().clone() for x in inputs)))[0]
        grads.append(torch.autograd.grad(y.square().sum(), inputs, materialize_grads=True))
    assert_same_bits(*grads)


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize(
    "mode", [lambda: FlopCounterMode(display=False), torch.autograd.graph.save_on_cpu]
)
def test_backward_inside_a_mode_or_saving_hooks(name, mode):
    example = EXAMPLES[name]
    inputs = [x.requires_grad_() for x in example.inputs("cpu")]
    grads = []
    for context in (contextlib.nullcontext(), mode()):
        with context:
            loss = sum(y.sum() for y in tree_leaves(example.ours(*inputs)))
            grads.append(torch.autograd.grad(loss, inputs))
    assert_same_bits(*grads)


@pytest.mark.parametrize("name", EXAMPLES)
def test_gradients_that_are_zeros_without_memory(name):
    example = EXAMPLES[name]
    inputs = [x.requires_grad_() for x in example.inputs("cpu")]
    y = tree_leaves(example.ours(*inputs))[0]
    torch.sgn(torch.cat([y, y])).sum().backward()  # The second half is a view with an offset.
    assert not inputs[0].grad.any()


@pytest.mark.parametrize("name", EXAMPLES)
def test_functionalize(name):
    example = EXAMPLES[name]
    inputs = example.inputs("cpu")
    assert_same_bits(torch.func.functionalize(example.ours)(*inputs), example.ours(*inputs))


@pytest.mark.parametrize("update, trains_x", itertools.product([False, True], repeat=2))
def test_training_steps_with_a_state_carried_in_place(update, trains_x):
    weight, state = torch.ones(4, 1, requires_grad=True), torch.zeros(1, 1, 3)
    steps = [torch.tensor([[[value]]], requires_grad=trains_x) for value in (1.0, 2.0)]
    for x in steps:
        if update:
            y = lastbit.causal_conv1d_update(x, state, weight)
        else:
            y, _ = lastbit.causal_conv1d(x, weight, initial_state=state, final_state=state)
        y.sum().backward()
    assert weight.grad.flatten().tolist() == [0, 0, 1, 3]
    assert state.requires_grad == trains_x
    assert not trains_x or [x.grad.item() for x in steps] == [2, 1]


def test_an_option_of_none_has_its_default_in_the_backward_pass():
    x = torch.randn(2, 1, 1, 3, 3, requires_grad=True)
    grads = [
        torch.autograd.grad(lastbit.silu_pad_frames(x, 1, 2, zero, zero).sum(), x)
        for zero in (None, 0)
    ]
    assert_same_bits(*grads)
