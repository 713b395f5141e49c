"""The norms, RoPE and gates of a layer have the bits of the expressions that models write."""

import pytest
import torch
import torch.nn.functional as F
from tools.recorder.calls import digest_of
from tools.recorder.checking import recorded_calls
from tools.recorder.recordings import EXPRESSIONS

import lastbit
from support import RECORDINGS, assert_same_bits, each_setting

NORMS = {
    "llama_norm": {"round_before_weight": True},
    "gemma_norm": {"one_plus_weight": True},
    "norm_then_gate": {"round_before_weight": True},
    "gate_then_norm": {"round_before_weight": True, "gate_first": True},
}
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])


def differing_norms(device):
    differs = {}
    for name, call, digest in recorded_calls(RECORDINGS / EXPRESSIONS):
        for options in (options for form, options in NORMS.items() if form in name):
            x, weight, gate, *_ = [*(t.to(device) for t in call.tensors), None]
            y = lastbit.fused_rms_norm(x, weight, 1e-6, gate=gate, **options)
            differs[name] = digest_of(y) != digest
    assert len(differs) >= 2 * len(NORMS)
    return [name for name in differs if differs[name]]


@each_setting
def test_the_recorded_norms(setting):
    with lastbit.using(**setting):
        assert differing_norms("cpu") == []


@pytest.mark.cuda
def test_the_recorded_norms_on_cuda():
    assert differing_norms("cuda") == []


@each_dtype
def test_rope_with_rounded_products_is_the_eager_expression(dtype, device):
    x, cos, sin = (torch.randn(2, 5, n, 40).to(device, dtype) for n in (3, 1, 1))
    expected = x * cos + torch.cat([-x[..., 20:], x[..., :20]], dim=-1) * sin
    actual = lastbit.rope(x, cos[:, :, 0], sin[:, :, 0], full_width=True, round_products=True)
    assert_same_bits(actual, expected)


@each_dtype
@pytest.mark.parametrize("function, approximate", [("gelu", "none"), ("gelu_tanh", "tanh")])
def test_a_gelu_gate_with_a_limit_is_the_gpus_expression(function, approximate, dtype, device):
    gate, value = (3 * torch.randn(2, 7, 300)).to(device, dtype)
    with lastbit.as_gpu():
        expected = F.gelu(gate.clamp(max=2.3), approximate=approximate) * value.clamp(-2.3, 2.3)
    assert_same_bits(lastbit.swiglu(gate, value, limit=2.3, gate_function=function), expected)
