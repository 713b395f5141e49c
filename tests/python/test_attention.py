"""`lastbit.attention` beside PyTorch's, in the forms that only Python has."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import lastbit


def operands(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in shapes]


@pytest.mark.parametrize("leading", [(), (3,), (2, 3)])
@pytest.mark.parametrize("is_causal", [False, True])
def test_any_leading_axes(leading, is_causal):
    q, k, v = operands((*leading, 5, 8), (*leading, 70, 8), (*leading, 70, 3))
    expected = F.scaled_dot_product_attention(q, k, v, is_causal=is_causal, scale=0.5)
    y = lastbit.attention(query=q, key=k, value=v, is_causal=is_causal, scale=0.5)
    torch.testing.assert_close(y, expected)
    arrays = [x.numpy() for x in (q, k, v)]
    assert np.array_equal(lastbit.attention(*arrays, None, 0.0, is_causal, scale=0.5), y.numpy())


@pytest.mark.parametrize("shape", [(9,), (5, 1), (5, 9), (4, 1, 9), (2, 1, 1, 9), (2, 4, 5, 9)])
@pytest.mark.parametrize("is_boolean", [False, True])
def test_masks_and_caches_broadcast(shape, is_boolean):
    q, k, v, mask = operands((2, 4, 5, 8), (1, 2, 9, 8), (1, 2, 9, 8), shape)
    mask = mask > -0.5 if is_boolean else mask
    whole = [x.expand(2, 2, 9, 8) for x in (k, v)]
    expected = F.scaled_dot_product_attention(q, *whole, mask.expand(2, 4, 5, 9), enable_gqa=True)
    torch.testing.assert_close(lastbit.attention(q, k, v, attn_mask=mask), expected)


def test_a_quantised_cache_has_the_bits_and_the_gradient_of_its_values():
    q, levels, scales = operands((1, 2, 3, 64), (2, 1, 1, 9, 2, 32), (2, 1, 1, 9, 2, 1))
    levels, scales = (levels * 30).to(torch.int8), (scales / 30).half()
    blocks = torch.cat([scales.view(torch.uint8), levels.view(torch.uint8)], -1).flatten(-2)
    q.requires_grad_()
    y = lastbit.attention(q, *blocks)
    expected = lastbit.attention(q, *(scales.float() * levels).flatten(-2))
    assert torch.equal(y, expected)
    torch.testing.assert_close(*[torch.autograd.grad(x.square().sum(), q) for x in (y, expected)])


def test_hidden_keys_and_queries_that_see_none_leave_gradients_finite():
    q, k, v = operands((3, 8), (4, 8), (4, 8))
    k[1], v[1] = torch.nan, torch.inf
    mask = torch.tensor([[1, 0, 1, 1], [0, 0, 0, 0], [1, 0, 0, 1]], dtype=torch.bool)
    inputs = [x.requires_grad_() for x in (q, k, v)]
    gradients = torch.autograd.grad(lastbit.attention(*inputs, mask).square().sum(), inputs)
    assert all(x.isfinite().all() and x[0].any() and not x[1].any() for x in gradients)


def test_refusals():
    q, k = operands((1, 4, 3, 8), (1, 2, 5, 8))
    with pytest.raises(ValueError, match="dropout_p: expected 0, got 0.1"):
        lastbit.attention(q, k, k, dropout_p=0.1)
    with pytest.raises(ValueError, match="key: expected the 4 heads of query.*got 2"):
        lastbit.attention(q, k, k, enable_gqa=False)
    with pytest.raises(ValueError, match=r"mask: expected shape .* got \[1, 1, 3, 4\]"):
        lastbit.attention(q, k, k, torch.zeros(3, 4))
    with pytest.raises(ValueError, match="key_rows: expected values of at most 4, got 5"):
        lastbit.attention(q, k, k, key_rows=[[0, 5]])
    with pytest.raises(ValueError, match=r"q: expected shape \[B, H, M, D\]"):
        lastbit.attention(q[None], k[None], k[None])
