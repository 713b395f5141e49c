"""The stand-ins for vLLM, for FLA's KDA, and for mamba_ssm's selective scans."""

import pytest
import torch
import torch.nn.functional as F

import lastbit
import references
from examples import delta_shapes, mamba2_shapes, selective_shapes
from lastbit.compat import vllm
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
