import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

import lastbit
from examples import EXAMPLES
from support import assert_same_bits


def assert_near(actual, expected, tolerance):
    assert actual.shape == expected.shape
    assert (actual.cpu().double() - expected).abs().max() <= tolerance * expected.abs().max()


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_input_gets_the_float64_gradient(name, device):
    example = EXAMPLES[name]
    inputs = [x.requires_grad_() for x in example.inputs(device)]
    doubles = [x.detach().cpu().double().requires_grad_() for x in inputs]
    outputs = tree_leaves(example.ours(*inputs))
    expected = tree_leaves(example.reference(*doubles))
    with torch.no_grad():
        assert_same_bits(outputs, example.ours(*inputs))
    for ours, theirs in zip(outputs, expected, strict=True):
        assert_near(ours, theirs, example.tolerance)

    upstream = [torch.randn_like(y) for y in outputs]
    grads = torch.autograd.grad(outputs, inputs, upstream)
    expected_grads = torch.autograd.grad(expected, doubles, [g.cpu().double() for g in upstream])
    for ours, theirs in zip(grads, expected_grads, strict=True):
        assert_near(ours, theirs, example.tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_convolution_has_the_bits_of_its_backward_kernel(dtype, device):
    shapes = ((2, 9, 8), (4, 8), (8,), (2, 9, 8), (2, 8, 4))
    inputs = [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]
    outputs = lastbit.causal_conv1d_fwd_impl(*inputs, True, "silu")
    upstream = [torch.randn_like(y) for y in outputs]
    grads = torch.autograd.grad(outputs, inputs, upstream)
    x, *rest = (x.detach() for x in inputs)
    assert_same_bits(grads, lastbit.causal_conv1d_bwd_impl(x, *upstream, *rest, "silu"))


def test_the_final_states_gradient_reaches_a_state_that_outlasts_the_tokens(device):
    x = torch.ones(1, 1, 1, device=device, requires_grad=True)
    state = torch.ones(1, 1, 3, device=device, requires_grad=True)
    weight = torch.ones(4, 1, device=device)
    _, final = lastbit.causal_conv1d(x, weight, initial_state=state, final_state=True)
    final.backward(torch.tensor([[[10.0, 20, 30]]], device=device))
    assert x.grad.item() == 30
    assert state.grad.flatten().tolist() == [0, 10, 20]


def test_overwriting_a_saved_tensor_is_noticed(device):
    saved = torch.randn(2, 4, device=device)
    loss = (torch.ones_like(saved, requires_grad=True) * saved).sum()
    lastbit.swiglu_(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_leaf_that_needs_a_gradient_is_not_overwritten():
    x = torch.ones(2, 4, requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        lastbit.residual_(x, torch.ones(4), torch.ones(2, 4))
    assert (x == 1).all()


def test_gradients_that_do_not_exist_raise():
    x = torch.randn(1, 5, 4, requires_grad=True)
    weight = torch.randn(3, 4)
    for y in (lastbit.swiglu(x), lastbit.causal_conv1d(x, weight, activation="silu")[0]):
        (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        with pytest.raises(RuntimeError, match="no autograd formula"):
            (first.sum() + x.sum()).backward()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        lastbit.swiglu(forward_ad.make_dual(x.detach(), torch.ones_like(x)))
    with pytest.raises(RuntimeError):
        torch.func.jvp(lastbit.swiglu, (x.detach(),), (torch.ones_like(x),))


def test_bad_input_is_refused_alike_when_a_gradient_is_needed():
    x = torch.randn(2, 4, requires_grad=True)
    with pytest.raises(ValueError, match=r"scale: expected shape .*\[4\].*got \[3\]"):
        lastbit.residual(x, torch.ones(3), x)
    with pytest.raises(ValueError, match=r"y: expected shape \[2, 2\], got \[3, 2, 2\]"):
        lastbit.swiglu(x, out=torch.empty(3, 2, 2))
    with pytest.raises(TypeError, match="math: expected a str"):
        lastbit.swiglu(x, math=3)
