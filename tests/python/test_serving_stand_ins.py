"""The stand-ins for vLLM, for FLA's KDA, and for mamba_ssm's selective scans."""

import pytest
import torch
import torch.nn.functional as F

import lastbit
import references
from examples import delta_shapes, mamba2_shapes, selective_shapes
from lastbit.compat import vllm
from lastbit.compat.causal_conv1d import causal_conv1d_fn
from lastbit.compat.fla.ops import gated_delta_rule as fla
from lastbit.compat.fla.ops import kda
from lastbit.compat.mamba_ssm.ops.selective_scan_interface import mamba_inner_fn, selective_scan_fn
from lastbit.compat.mamba_ssm.ops.triton.layernorm_gated import RMSNorm, rmsnorm_fn
from lastbit.compat.mamba_ssm.ops.triton.selective_state_update import selective_state_update
from lastbit.compat.mamba_ssm.ops.triton.ssd_combined import (
    mamba_chunk_scan_combined,
    mamba_split_conv1d_scan_combined,
)
from support import assert_same_bits

DIGITS = torch.tensor([[1000.0, 100, 10, 1]])


def draw(shapes):
    return [torch.randn(shape) for shape in shapes]


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def assert_near(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_vllms_prefill_into_a_pool_whose_slot_0_is_padding():
    pool = torch.tensor([[7.0, 7, 7], [9, 9, 9], [1, 2, 3]])[:, None]
    x, flags = torch.tensor([[4.0, 5, 6, 8]]), torch.tensor([True, False, True])
    y = vllm.causal_conv1d_fn(
        x, DIGITS, None, pool, ints(0, 1, 3, 4), ints(2, 1, 0, 0), flags, None
    )
    assert y.tolist() == [[1234, 5, 56, 0]]
    assert pool[:, 0].tolist() == [[7, 7, 7], [0, 5, 6], [2, 3, 4]]


def test_vllms_update_forgets_rejected_drafts():
    pool = torch.tensor([[0.0] * 5, [1, 2, 3, 0, 0]])[:, None]
    options = {"conv_state_indices": ints(1), "num_accepted_tokens": ints(1)}
    x = torch.tensor([[[4.0, 5, 6]]])
    assert vllm.causal_conv1d_update(x, pool, DIGITS, **options) is x
    assert (x.tolist(), pool[1].tolist()) == ([[[1234, 2345, 3456]]], [[2, 3, 4, 5, 6]])
    assert vllm.causal_conv1d_update(torch.tensor([[7.0]]), pool, DIGITS, **options).item() == 2347
    before, options["num_accepted_tokens"] = pool.clone(), ints(4)
    with pytest.raises(ValueError, match="num_accepted: expected 1 to 3, got 4"):
        vllm.causal_conv1d_update(x, pool, DIGITS, **options)
    assert torch.equal(pool, before)


@pytest.mark.parametrize("in_place", [True, False])
def test_vllms_delta_rule_keeps_a_state_for_each_draft(in_place):
    q, k, v, a, b, _ = draw(delta_shapes(1, 3, 1))
    A_log, dt_bias, pool = draw([(4,), (4,), (5, 4, 6, 8)])
    g, beta, before = -A_log.exp() * F.softplus(a + dt_bias), b.sigmoid(), pool.clone()
    y, states = vllm.fused_sigmoid_gating_delta_rule_update(
        *(A_log, a, b, dt_bias, q, k, v, 1.0, 20.0, None, pool, in_place),
        *(ints(0, 3), ints([4, 1, 2]), ints(2), True),
    )
    for length, slot in enumerate([4, 1, 2] if in_place else range(3), start=1):
        tokens = (x[:, :length] for x in (q, k, v, g, beta))
        expected, state = references.gated_delta_rule(*tokens, before[1:2].mT)
        assert_near((y[:, :length], states[slot]), (expected, state[0].mT))
    assert states is pool if in_place else torch.equal(pool, before)


def vllms_decoding(tokens, pool, offsets, slots, accepted):
    """What its kernel does, token by token. Returns `y`, with zeros where it writes nothing."""
    y, before = torch.zeros_like(tokens[2]), pool.clone()
    for row, count, begin, end in zip(slots, accepted, offsets, offsets[1:], strict=False):
        start = row[max(count, 1) - 1]
        for t in range(begin, end) if start > 0 else ():
            so_far = (x[:, begin : t + 1] for x in tokens)
            y[:, begin : t + 1], state = references.gated_delta_rule(
                *so_far, before[start, None].mT
            )
            if row[t - begin] > 0:
                pool[row[t - begin]] = state[0].mT
    return y


@pytest.mark.parametrize(
    "offsets, slots, accepted",
    [
        ([0, 3, 5], [[1, 2, 3], [4, 5, 6]], [3, 1]),  # A token follows the last sequence.
        ([0, 3, 6], [[1, 2, 3], [4, 5, 6]], [0, 2]),
        ([0, 3, 6], [[0, 2, 3], [4, 0, 6]], [2, 1]),
        ([0, 2, 2, 4], [[1, 0, 3], [2, 7, 0], [4, 5, 0]], [2, 1, 2]),
        ([0, 3, 3], [[1, 2, 3], [0, 0, 0]], [1, 0]),
        ([0, 1, 2, 3], [[3], [0], [1]], None),
    ],
)
@pytest.mark.parametrize("is_fused", [False, True])
def test_vllms_decoding_of_padded_batches(offsets, slots, accepted, is_fused, device):
    q, k, v, a, b, _ = draw(delta_shapes(1, 6, 1))
    A_log, dt_bias, pool = draw([(4,), (4,), (8, 4, 6, 8)])
    tokens, after = (q, k, v, -A_log.exp() * F.softplus(a + dt_bias), b.sigmoid()), pool.clone()
    expected = vllms_decoding(tokens, after, offsets, slots, accepted or [1] * 3)
    options = {"cu_seqlens": ints(*offsets), "ssm_state_indices": ints(*slots).squeeze(1)}
    options |= {"num_accepted_tokens": ints(*accepted)} if accepted else {}
    options = {name: x.to(device) for name, x in (options | {"initial_state": pool}).items()}
    options |= {"use_qk_l2norm_in_kernel": True, "enable_pdl": True}
    inputs = [x.to(device) for x in ((A_log, a, b, dt_bias, q, k, v) if is_fused else tokens)]
    scan = (
        vllm.fused_sigmoid_gating_delta_rule_update
        if is_fused
        else vllm.fused_recurrent_gated_delta_rule
    )
    assert_near(scan(*inputs, inplace_final_state=False, **options)[0].cpu(), expected)
    y, states = scan(*inputs, **options)
    assert states is options["initial_state"]
    assert_near((y.cpu(), states.cpu()), (expected, after))


@pytest.mark.parametrize("slots, accepted", [([1, 2], 3), ([0, 2], 3), ([0, 9], 2), ([1, 9], 1)])
def test_vllms_decoding_refuses_indices_out_of_range(slots, accepted):
    *tokens, _ = draw(delta_shapes(1, 2, 1))
    pool = torch.ones(3, 4, 6, 8)
    with pytest.raises(ValueError, match="expected (1 to 2, got 3|slots below 3, got 9)"):
        vllm.fused_recurrent_gated_delta_rule(
            *tokens, None, pool, True, None, ints(slots), ints(accepted)
        )
    assert pool.eq(1).all()


def test_vllms_other_functions_take_tokens_after_the_last_sequence(device):
    pool, x = (
        torch.tensor([[7.0, 7, 7, 7], [1, 2, 3, 0]])[:, None].to(device),
        torch.tensor([[4.0], [5], [6]]).to(device),
    )
    slots, offsets, weight = ints(1).to(device), ints(0, 1).to(device), DIGITS.to(device)
    y = vllm.causal_conv1d_fn(x.T, weight, None, pool.clone(), offsets, slots, slots > 0, None)
    assert y.tolist() == [[1234, 0, 0]]
    y = vllm.causal_conv1d_update(x, pool, weight, None, None, slots, 0 * slots, offsets, 2)
    assert (y.T.tolist(), pool[:, 0, :3].tolist()) == ([[1234, 0, 0]], [[7, 7, 7], [2, 3, 4]])
    tokens = [x.to(device) for x in draw(delta_shapes(1, 3, 1))[:5]]
    y, _ = vllm.chunk_gated_delta_rule(*tokens, cu_seqlens=offsets)
    assert_same_bits(y[:, :1], vllm.chunk_gated_delta_rule(*(x[:, :1] for x in tokens))[0])
    assert not y[:, 1:].any()


# Of [B, D, T]: as it is, channel-last, as Mamba's layer projects it, a part, and no unit stride.
LAYOUTS = [
    lambda x: x,
    lambda x: x.mT.contiguous().mT,
    lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    lambda x: x.repeat(1, 2, 1)[:, : x.shape[1]],
    lambda x: x.repeat_interleave(2, dim=2)[..., ::2],
]


@pytest.mark.parametrize("laid_out", LAYOUTS)
@pytest.mark.parametrize("has_gradient", [False, True])
def test_results_have_the_originals_strides(laid_out, has_gradient):
    """Those write into `empty_like` of an input, which they first copy if it has no unit stride."""
    x, A, B, weight = draw([(2, 6, 5), (6, 4), (2, 4, 5), (6, 4)])
    x, plain = laid_out(x.requires_grad_(has_gradient)), x
    like_scan = torch.empty_like(x if x.stride(2) == 1 else plain).stride()
    assert selective_scan_fn(x, x, A, B, B).stride() == like_scan
    assert selective_scan_fn(plain, plain, A, B, B, z=x).stride() == like_scan
    assert_same_bits(selective_scan_fn(x, x, A, B, B), selective_scan_fn(plain, plain, A, B, B))
    assert causal_conv1d_fn(x, weight).stride() == torch.empty_like(x).stride()
    q, state = x.mT.unflatten(2, (2, 3)), torch.randn(2, 2, 3, 3).mT
    results = fla.chunk_gated_delta_rule(q, q, q, q[..., 0], q[..., 0], None, state, True)
    results += mamba_chunk_scan_combined(
        q, q[..., 0], A[0, :2], q, q, 8, initial_states=state, return_final_states=True
    )
    assert all(y.is_contiguous() for y in (*results, rmsnorm_fn(x.mT, A[:, 0], None, x.mT)))


def test_vllms_prefill_has_its_states_transposed():
    q, k, v, g, beta, state = draw(delta_shapes(2, 5, 2))
    tensors = (q, k, v, -g.abs(), beta.sigmoid())
    y, final = vllm.chunk_gated_delta_rule(
        *tensors, None, state.mT.contiguous(), True, use_qk_l2norm_in_kernel=True
    )
    assert_near((y, final.mT), references.gated_delta_rule(*tensors, state))


@pytest.mark.parametrize("scan", [kda.chunk_kda, kda.fused_recurrent_kda])
@pytest.mark.parametrize("lower_bound", [None, -5.0])
def test_flas_kda_with_its_gate_in_the_kernel(scan, lower_bound):
    q, k, v, _, beta, state = draw(delta_shapes(2, 5, 2))
    raw, A_log, dt_bias = draw([(2, 5, 4, 8), (4,), (32,)])
    biased, rates = raw + dt_bias.view(4, 8), A_log.exp()[:, None]
    g = -rates * F.softplus(biased) if lower_bound is None else -5 * (rates * biased).sigmoid()
    options = {"initial_state": state, "output_final_state": True, "use_qk_l2norm_in_kernel": True}
    gate = {
        "use_gate_in_kernel": True,
        "A_log": A_log,
        "dt_bias": dt_bias,
        "lower_bound": lower_bound,
    }
    expected = references.gated_delta_rule(q, k, v, g, beta.sigmoid(), state)
    assert_near(scan(q, k, v, raw, beta.sigmoid(), **options, **gate), expected)
    assert_same_bits(
        scan(q, k, v, g, beta.sigmoid(), **options),
        fla.fused_recurrent_gated_delta_rule(q, k, v, gk=g, beta=beta.sigmoid(), **options),
    )


def test_mamba_1s_prefill_and_then_its_step():
    x, dt, A, B, C, D, z, bias, state = draw(selective_shapes(2, 5))
    A = -A.abs()
    expected = references.selective_scan(x, dt, A, B, C, D, z, bias, 0 * state)
    u, delta, writes, reads, gate = (t[:, :4].mT for t in (x, dt, B, C, z))
    y, state = selective_scan_fn(u, delta, A, writes, reads, D, gate, bias, True, True)
    last = selective_state_update(
        state, x[:, 4], dt[:, 4], A, B[:, 4], C[:, 4], D, z[:, 4], bias, True
    )
    assert_near((torch.cat([y.mT, last[:, None]], dim=1), state), expected)


def test_mamba_2s_scan_of_packed_sequences():
    x, dt, A_log, B, C, D, state = draw(mamba2_shapes(1, 7, 1))
    y, last, each = mamba_chunk_scan_combined(
        *(x, dt, -A_log.exp(), B, C, 256, D, None, None, state, ints([0, 0, 0, 1, 1, 1, 1])),
        *(ints(0, 3, 7), True, (0.3, 1.5), True, True),
    )
    for index, span in enumerate([slice(0, 3), slice(3, 7)]):
        tensors = (x[:, span], dt[:, span], A_log, B[:, span], C[:, span], D, state * (1 - index))
        assert_near((y[:, span], each[index, None]), references.mamba2_scan(*tensors))
    assert_same_bits(last, each[1:])


def test_mamba_1s_whole_mixer():
    xz, taps, to_low, to_dt, out, A, D, bias = draw(
        [(2, 12, 5), (6, 1, 4), (10, 6), (6, 2), (3, 6), (6, 4), (6,), (6,)]
    )
    x = references.convolve(xz[:, :6], taps[:, 0], activation="silu")[0].mT
    low, B, C = (x @ to_low.T).split([2, 4, 4], dim=-1)
    y, _ = references.selective_scan(x, low @ to_dt.T, -A.abs(), B, C, D, xz[:, 6:].mT, bias, 0)
    actual = mamba_inner_fn(xz, taps, None, to_low, to_dt, out, None, -A.abs(), None, None, D, bias)
    assert_near(actual, y @ out.T)


def test_mamba_2s_whole_mixer():
    projected, taps, bias, A_log, D, weight = draw([(2, 5, 42), (20, 4), (2,), (2,), (2,), (12,)])
    gate, value, z, mixed, dt = projected.split([4, 4, 12, 20, 2], dim=-1)
    x, B, C = references.convolve(mixed.mT, taps, activation="silu")[0].mT.split([12, 4, 4], dim=-1)
    y, _ = references.mamba2_scan(
        x.view(2, 5, 2, 6), dt + bias, A_log, B[:, :, None], C[:, :, None], D, 0
    )
    y = F.rms_norm(y.flatten(2), (12,), weight, 1e-6) * F.silu(z)
    options = {"dt_limit": (0.3, 1.5), "rmsnorm_weight": weight, "headdim": 6}
    actual = mamba_split_conv1d_scan_combined(
        projected, taps, None, bias, -A_log.exp(), D, 64, **options
    )
    assert_near(actual, torch.cat([F.silu(gate) * value, y], dim=-1))


def test_mamba_2s_gated_norm():
    x, z, weight = draw([(3, 8), (3, 8), (8,)])
    expected = F.rms_norm((x * F.silu(z)).view(3, 2, 4), (4,), eps=1e-6).flatten(1) * weight
    assert_near(rmsnorm_fn(x, weight, None, z, group_size=4, norm_before_gate=False), expected)
    assert_near(RMSNorm(8, 1e-6, 4, False)(x, z) * weight, expected)
    with pytest.raises(NotImplementedError, match="bias: expected None"):
        rmsnorm_fn(x, weight, weight)


def test_speculation_has_no_gradient_and_says_so():
    *tensors, pool = draw(delta_shapes(1, 2, 2))
    tensors[0].requires_grad_()
    y, _ = lastbit.gated_delta_rule(*tensors, initial_state=pool, state_indices=[[0, 1]])
    with pytest.raises(NotImplementedError, match="speculative decoding has no gradient"):
        y.sum().backward()
