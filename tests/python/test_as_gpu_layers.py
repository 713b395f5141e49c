"""Autocast, fp8 products and the norms of channels, in all three modes."""

import contextlib
import copy

import pytest
import torch
import torch.nn.functional as F
from tools.recorder import models
from tools.recorder.calls import DTYPES, digest_of
from tools.recorder.layers import layers
from torch import nn
from torch.utils.checkpoint import checkpoint

import lastbit
from support import assert_same_bits, each_mode

BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn


@each_mode
@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.inference_mode])
def test_autocast_makes_the_casts_of_a_gpu(mode, grad_mode, device):
    x, w = torch.randn(2, 16, 16, device=device)
    labels = torch.arange(16, device=device)
    with grad_mode(), mode():
        with torch.autocast(device, BF16):
            y = F.linear(x, w)
            results = y, y.softmax(-1), y.pow(2), y.mean(-1), F.cross_entropy(y, labels), x @ w.T
            with torch.autocast(device, enabled=False):
                wide = F.linear(x, w)
        y = F.linear(x.bfloat16(), w.bfloat16())
        loss = F.nll_loss(y.log_softmax(-1).float(), labels)
        assert_same_bits(results, (y, y.float().softmax(-1), y.float() ** 2, y.mean(-1), loss, y))
        assert_same_bits(wide, F.linear(x, w))


def test_an_autocast_for_cuda_serves_the_cpus_tensors():
    if torch.cuda.is_available():
        pytest.skip("beside a GPU it keeps its meaning")
    model, tokens = (
        models.build("llama", models.CONFIGS["llama"], torch.float32),
        models.tokens(1, 16, 512),
    )
    stock_init, results = torch.autocast.__init__, []
    with lastbit.as_gpu() as report:
        for autocast in (torch.autocast("cuda"), torch.autocast("cpu", torch.float16)):
            with autocast:
                results.append(model(tokens).logits)
    assert_same_bits(*results)
    assert results[0].dtype == torch.float16 and not report.outside
    assert torch.autocast.__init__ is stock_init


@pytest.mark.parametrize("checkpointed", [False, True])
def test_autocast_keeps_the_gradients(checkpointed):
    layer, x = nn.TransformerEncoderLayer(32, 4, 64, dropout=0), torch.randn(9, 2, 32)
    gradients = []
    for context in (lastbit.reproducible(), contextlib.nullcontext()):
        with context, torch.autocast("cpu"):
            y = checkpoint(layer, x, use_reentrant=False) if checkpointed else layer(x)
        gradients.append(torch.autograd.grad(y, layer.self_attn.in_proj_weight, x)[0])
    assert (gradients[0] - gradients[1]).norm() < 0.1 * gradients[1].norm()


@each_mode
def test_scaled_products_are_near_the_exact_ones(mode, device):
    a, b = (torch.randn(rows, 256, device=device).to(E4M3) for rows in (32, 128))
    bias = torch.randn(128, device=device).bfloat16()
    for a_shape, b_shape in (((), ()), ((32, 1), (1, 128)), ((32, 2), (2, 1)), ((32, 2), (2, 128))):
        scales = [torch.rand(shape, device=device) for shape in (a_shape, b_shape)]
        x, w = (
            y.float() * F.interpolate(torch.atleast_2d(scale)[None, None], y.shape)[0, 0]
            for y, scale in zip((a, b.T), scales, strict=True)
        )
        with mode():
            y = torch._scaled_mm(a, b.T, *scales, bias, out_dtype=BF16)
            if a_shape == (32, 1):
                rows = F.ScalingType.RowWise
                assert_same_bits(
                    F.scaled_mm(a, b.T, scales[0], rows, scales[1], rows, bias=bias), y
                )
        assert (y - (x @ w + bias)).norm() < 4e-3 * y.float().norm()
    with mode(), pytest.raises((RuntimeError, ValueError), match="scal"):
        torch._scaled_mm(a, b.T, scales[0], scales[1].T)


@each_mode
def test_a_cast_to_e4m3_overflows_as_on_the_gpu(mode):
    x = torch.tensor([[464.0, 465], [-1e9, 0.3]]).T
    with mode() as report:
        results = x.to(E4M3), x.double().to(E4M3), torch.empty(2, 2, dtype=E4M3).copy_(x)
    for y in results:
        assert y.float().nan_to_num(-1).tolist() == [[448, -1], [-1, 0.3125]]
    assert results[0].stride() == x.stride() and not report.outside


@each_mode
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.BatchNorm1d(6),
        lambda: nn.BatchNorm1d(6).eval(),
        lambda: nn.InstanceNorm1d(6, affine=True, track_running_stats=True),
        lambda: nn.GroupNorm(2, 6),
        *[
            lambda d=d: nn.utils.parametrizations.weight_norm(nn.Conv1d(6, 4, 3), dim=d)
            for d in (0, 1, 2, None)
        ],
    ],
)
def test_a_norm_has_stocks_results_statistics_and_gradients(mode, make, device):
    layer, x = make().to(device), (torch.randn(5, 6, 11, device=device) * 2 + 1).requires_grad_()
    outcomes = []
    for context in (mode(), contextlib.nullcontext()):
        twin = copy.deepcopy(layer)
        with context:
            y = twin(x)
        gradients = torch.autograd.grad(y.sin().sum(), [x, *twin.parameters()])
        outcomes.append((y, gradients, twin.state_dict()))
    torch.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_an_exported_programs_norms_have_the_modules_bits():
    model, x = nn.Sequential(nn.BatchNorm1d(6), nn.InstanceNorm1d(6)), torch.randn(5, 6, 11)
    model(x)
    exported = torch.export.export(model.eval(), (x,)).run_decompositions().module()
    with torch.no_grad(), lastbit.reproducible():
        assert_same_bits(exported(x), model(x))


def test_pooling_resizing_and_norms_are_near_pytorchs():
    for name, call in layers(torch.float32).items():
        # Only the CPU ignores the factor of an axis that keeps its length.
        if not name.startswith(("autocast", "trilinear factor")):
            with lastbit.reproducible():
                ours = call.on("cpu")
            torch.testing.assert_close(ours, call.on("cpu"), rtol=1e-5, atol=1e-4, msg=name)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_cpu_and_cuda_agree(dtype):
    with lastbit.as_gpu():
        results = {name: (call.on("cpu"), call.on("cuda")) for name, call in layers(dtype).items()}
    assert [name for name, (a, b) in results.items() if digest_of(a) != digest_of(b)] == []
