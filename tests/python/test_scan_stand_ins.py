"""The stand-ins for flash-linear-attention and mamba_ssm."""

import importlib
import inspect
import math

import pytest
import torch
import torch.nn.functional as F

import lastbit
import references
from examples import delta_shapes, mamba_shapes
from lastbit import compat
from lastbit.compat.fla.ops import gated_delta_rule as fla
from support import assert_same_bits, run_python, to_numpy

both_forms = pytest.mark.parametrize(
    "scan", [fla.chunk_gated_delta_rule, fla.fused_recurrent_gated_delta_rule]
)


@pytest.fixture
def installed():
    """Imports a module by the original's name."""

    def load(name):
        compat.install(name.partition(".")[0], replace=True)
        return importlib.import_module(name)

    yield load
    compat.uninstall()


def delta_inputs(batch=2, tokens=5, states=2):
    q, k, v, g, beta, state = (torch.randn(shape) for shape in delta_shapes(batch, tokens, states))
    return q, k, v, -g.abs(), beta.sigmoid(), state


def names(function):
    return " ".join(inspect.signature(function).parameters)


def test_flas_signatures_and_module_paths(installed):
    chunk = installed("fla.ops.gated_delta_rule.chunk").chunk_gated_delta_rule
    recurrent = installed("fla.ops.gated_delta_rule.fused_recurrent").fused_recurrent_gdn
    assert names(chunk) == (
        "q k v g beta scale initial_state output_final_state use_qk_l2norm_in_kernel "
        "use_beta_sigmoid_in_kernel allow_neg_eigval state_v_first cu_seqlens cu_seqlens_cpu "
        "cp_context kwargs"
    )
    assert names(recurrent) == (
        "q k v g gk gv beta scale initial_state output_final_state use_qk_l2norm_in_kernel "
        "use_gate_in_kernel A_log dt_bias use_beta_sigmoid_in_kernel allow_neg_eigval "
        "state_v_first cu_seqlens kwargs"
    )
    assert installed("fla.ops").chunk_gated_delta_rule is chunk


@both_forms
@pytest.mark.parametrize("negative", [False, True])
def test_the_call_of_flas_own_layer(scan, negative, device):
    shapes = [*delta_shapes(2, 70, 2)[:5], (2, 4, 6, 8), (4,), (4,)]
    inputs = [torch.randn(shape).to(device).requires_grad_() for shape in shapes]
    q, k, v, a, b, state, A_log, dt_bias = inputs
    outputs = scan(
        **{"q": q, "k": k, "v": v, "g": a, "beta": b, "A_log": A_log, "dt_bias": dt_bias},
        initial_state=state,
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
        use_gate_in_kernel=True,
        use_beta_sigmoid_in_kernel=True,
        allow_neg_eigval=negative,
        state_v_first=True,
        cu_seqlens=None,
    )
    assert outputs[1].is_contiguous()
    q, k, v, a, b, state, A_log, dt_bias = (x.double() for x in inputs)
    g, beta = -A_log.exp() * F.softplus(a + dt_bias), b.sigmoid() * (1 + negative)
    y, final = references.gated_delta_rule(q, k, v, g, beta, state.mT)
    upstream = [torch.randn_like(x) for x in outputs]
    ours = *outputs, *torch.autograd.grad(outputs, inputs, upstream)
    theirs = y, final.mT, *torch.autograd.grad((y, final.mT), inputs, upstream)
    for actual, expected in zip(ours, theirs, strict=True):
        assert (actual - expected).abs().max() <= 2e-4 * expected.abs().max()


@both_forms
@pytest.mark.parametrize("count", range(5, 11))
def test_positional_calls_in_lastbits_order(scan, count):
    *tensors, state = delta_inputs(1, 5, 2)
    values = (*tensors, 0.3, state, True, True, torch.tensor([0, 2, 5]))
    keywords = dict(zip(names(lastbit.chunk_gated_delta_rule).split(), values, strict=True))
    rest = dict([*keywords.items()][count:])
    assert_same_bits(scan(*values[:count], **rest), lastbit.chunk_gated_delta_rule(*values))


def test_positional_calls_in_flas_order():
    q, k, v, g, beta, state = delta_inputs()
    expected = lastbit.chunk_gated_delta_rule(q, k, v, g, beta, 0.3, state, True, True)
    y = fla.fused_recurrent_gated_delta_rule(q, k, v, g, None, None, beta, 0.3, state, True, True)
    assert_same_bits(y, expected)
    y = fla.chunk_gated_delta_rule(q, k, v, g, beta.logit(), 0.3, state, True, True, True)
    torch.testing.assert_close(y, expected)
    plain = lastbit.chunk_gated_delta_rule(q, k, v, 0 * g, torch.ones_like(beta))
    assert_same_bits(fla.fused_recurrent_gated_delta_rule(q, k, v), plain)


@both_forms
@pytest.mark.parametrize("option", ["gv", "cp_context", "head_first", "lower_bound"])
def test_an_option_that_cannot_be_honoured_raises(scan, option):
    q, k, v, g, beta, _ = delta_inputs()
    with pytest.raises(NotImplementedError, match=option):
        scan(q, k, v, g=g, beta=beta, **{option: torch.ones(2, 5, 4, 8)})


@both_forms
def test_options_that_need_others(scan):
    q, k, v, g, beta, _ = delta_inputs()
    with pytest.raises(ValueError, match="A_log"):
        scan(q, k, v, g=g, beta=beta, use_gate_in_kernel=True)
    with pytest.raises(ValueError, match="use_beta_sigmoid_in_kernel"):
        scan(q, k, v, g=g, beta=beta, allow_neg_eigval=True)


def test_the_reference_functions_agree_with_the_kernels(installed):
    q, k, v, g, beta, state = delta_inputs()
    options = {"initial_state": state, "output_final_state": True}
    expected = fla.chunk_gated_delta_rule(q, k / 4, v, g, beta, **options)
    naive = fla.naive_recurrent_gated_delta_rule(q, k / 4, v, beta, g, **options)
    torch.testing.assert_close(naive, expected)
    gate = installed("fla.ops.gated_delta_rule.gate")
    torch.testing.assert_close(gate.fused_gdn_gate(g, g[0, 0]), gate.naive_gdn_gate(g, g[0, 0]))


def test_the_fla_stand_in_serves_numpy_without_pytorch():
    q, k, v, g, beta, _ = delta_inputs()
    flags = {"use_beta_sigmoid_in_kernel": True, "state_v_first": True, "output_final_state": True}
    results = fla.chunk_gated_delta_rule(*map(to_numpy, (q, k, v, g, beta)), **flags)
    expected = fla.chunk_gated_delta_rule(q, k, v, g, beta, **flags)
    assert_same_bits([torch.from_numpy(x) for x in results], expected)
    run_python(
        "import sys; sys.modules['torch'] = None; import lastbit; lastbit.compat.install('fla')"
    )


def test_mamba_ssm_turns_by_the_tanh_of_the_angles(installed):
    combined = installed("mamba_ssm.ops.triton.mamba3.mamba3_siso_combined").mamba3_siso_combined
    assert names(combined) + " angles" == names(lastbit.mamba3_siso_combined)
    keys, steps, bias = (
        torch.tensor([1.0, 0]).expand(1, 2, 1, 2),
        torch.ones(1, 1, 2),
        torch.zeros(1, 2),
    )
    values = torch.tensor([1.0, 0]).view(1, 2, 1, 1)
    angles = torch.full((1, 2, 1, 1), math.atanh(0.5))
    inputs = (keys, keys, values, 0 * steps, steps, 64 * steps, bias, bias, angles)
    assert combined(*inputs).flatten().tolist() == pytest.approx([1, 0], abs=1e-6)
    assert_same_bits(
        lastbit.mamba3_siso_combined(*inputs, angles="tanh_wrapped"), combined(*inputs)
    )
    raw = lastbit.mamba3_siso_combined(*inputs).flatten().tolist()
    assert raw == pytest.approx([1, 0.853], abs=1e-3)


def test_mamba_ssms_step_is_one_token_of_the_scan(installed, device):
    step = installed("mamba_ssm.ops.triton.mamba3.mamba3_siso_step").mamba3_siso_step
    inputs = [torch.rand(shape, device=device) for shape in mamba_shapes(2, 1, 2)]
    y, state = lastbit.mamba3_siso(
        *inputs[:11], initial_state=inputs[11:], final_state=True, angles="tanh_wrapped"
    )
    tokens = [x.squeeze(1) if x.ndim == 4 else x.squeeze(-1) for x in inputs[:11]]
    assert_same_bits(step(*tokens, Input_States=inputs[11:]), (y[:, 0], state))
