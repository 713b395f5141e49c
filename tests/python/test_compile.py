import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves

import lastbit
from examples import EXAMPLES
from lastbit.compat import causal_conv1d, causal_conv1d_triton
from support import assert_same_bits, run_python


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()


@pytest.mark.parametrize("name", EXAMPLES)
def test_one_graph_gives_the_eager_bits(name, device):
    example = EXAMPLES[name]
    compiled = torch.compile(example.ours, fullgraph=True, backend="aot_eager")
    inputs = example.inputs(device)
    assert_same_bits(compiled(*inputs), example.ours(*inputs))


@pytest.mark.parametrize("name", ["swiglu_", "causal_conv1d", "mamba3_siso", "gated_delta_rule"])
def test_a_compiled_backward_gives_the_eager_bits(name, device):
    example = EXAMPLES[name]
    inputs = [x.requires_grad_() for x in example.inputs(device)]
    grads = [
        torch.autograd.grad(sum(y.sum() for y in tree_leaves(function(*inputs))), inputs)
        for function in (
            torch.compile(example.ours, fullgraph=True, backend="aot_eager"),
            example.ours,
        )
    ]
    assert_same_bits(*grads)


@pytest.mark.parametrize("name", EXAMPLES)
def test_traced_outputs_have_the_real_shapes_and_strides(name):
    example = EXAMPLES[name]
    inputs = [x.mT.contiguous().mT if x.ndim > 1 else x for x in example.inputs("cpu")]
    real = tree_leaves(example.ours(*inputs))
    with FakeTensorMode() as mode:
        traced = tree_leaves(example.ours(*map(mode.from_tensor, inputs)))
    for ours, theirs in zip(traced, real, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert all(ours.stride(a) == theirs.stride(a) for a, n in enumerate(ours.shape) if n > 1)


@pytest.mark.parametrize("package", [causal_conv1d, causal_conv1d_triton])
def test_inductor_prefills_any_length_and_updates_the_state_in_place(package, device):
    def generate(x, token, weight):
        y, state = package.causal_conv1d_fn(x, weight, return_final_states=True)
        return y, package.causal_conv1d_update(token, state, weight), state

    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(generate, fullgraph=True, backend=counter)
    token, weight = torch.randn(2, 8, device=device), torch.randn(8, 4, device=device)
    for length in (9, 17, 30):
        x = torch.randn(2, length, 8, device=device).mT
        assert_same_bits(compiled(x, token, weight), generate(x, token, weight))
    assert counter.frame_count == 2


def test_a_compiled_step_changes_the_callers_state(device):
    x, weight = torch.randn(2, 8, device=device), torch.randn(4, 8, device=device)
    state = torch.randn(2, 8, 3, device=device)
    expected = torch.cat([state[..., 1:], x[..., None]], dim=-1)
    torch.compile(lastbit.causal_conv1d_update, fullgraph=True)(x, state, weight)
    assert_same_bits(state, expected)


def test_the_first_call_of_a_process_may_be_compiled():
    run_python(
        "import lastbit, torch; x = torch.randn(2, 8)\n"
        "y = torch.compile(lambda x: lastbit.swiglu(x), fullgraph=True, backend='eager')(x)\n"
        "assert torch.equal(y, lastbit.swiglu(x))"
    )
