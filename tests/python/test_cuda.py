"""What only a GPU has. The tests that take `device` run there too."""

import pytest
import torch

import lastbit
from examples import EXAMPLES
from support import assert_same_bits

pytestmark = pytest.mark.cuda


def step_inputs():
    return [torch.randn(shape, device="cuda") for shape in ((2, 64), (2, 64, 3), (4, 64))]


@pytest.mark.parametrize(
    "name", ["swiglu", "rms_rope_", "fused_gdn_gating", "causal_conv1d_packed"]
)
def test_the_gpu_has_the_cpus_bits(name):
    example = EXAMPLES[name]
    inputs = example.inputs("cpu")
    expected = example.ours(*inputs)
    assert_same_bits(example.ours(*(x.cuda() for x in inputs)), expected)
    with lastbit.using(backend="cuda"):
        assert_same_bits(example.ours(*inputs), expected)


def with_rare_values(x):
    rare = torch.tensor([0, -0.0, 1e-39, 3e38, -6e4, 1e-7, torch.inf, torch.nan]).to(x.dtype)
    x.view(-1)[torch.randint(x.numel(), (len(rare),))] = rare
    return x


# These shapes are too large for the scalar reference, which the C++ tests compare with.
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1400, 328, 1096),
        (5, 130, 72, 1288),
        (1, 2048, 8, 1024),
        (3, 9, 1000, 777),
        (1, 999, 301, 1003),
    ],
)
def test_large_products_have_the_cpus_bits(shape, dtype):
    batch, rows, terms, columns = shape
    a = with_rare_values(torch.randn(batch, rows, terms).to(dtype))
    b = with_rare_values(torch.randn(batch, terms, columns).to(dtype))
    bias, start = torch.randn(columns), torch.randn(batch, rows, columns)
    for order in ("gpu", "tf32", "portable"):
        for right, used in ((b, terms), (b.mT.contiguous().mT, terms), (b, terms - 3)):

            def products(a, b, bias, start, used=used, order=order):
                a, b = a[..., :used], b[:, :used]
                continued = lastbit.matmul(a, b, accumulator=start, order=order)
                return continued, lastbit.matmul(a, b, bias, order=order)

            tensors = (a, right, bias, start)
            assert_same_bits(products(*(x.cuda() for x in tensors)), products(*tensors))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("width", [128, 1024, 1032, 4096, 8200, 24000, 50257])
def test_wide_rows_have_the_cpus_bits(width, dtype):
    x = with_rare_values((torch.randn(70, width) * torch.logspace(-1, 1.5, 70)[:, None]).to(dtype))
    weight, bias = torch.randn(2, width).to(dtype)

    def results(x, weight, bias):
        by_row = (lastbit.row_sum, lastbit.cumsum, lastbit.softmax, lastbit.log_softmax)
        norms = lastbit.rms_norm(x, weight), lastbit.layer_norm_with_statistics(x, weight, bias)
        return [function(x) for function in by_row], norms

    assert_same_bits(results(x.cuda(), weight.cuda(), bias.cuda()), results(x, weight, bias))


def test_calls_queue_on_the_current_stream():
    values = torch.randn(64, 256, device="cuda")
    x, expected = torch.zeros_like(values), lastbit.swiglu(values)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        y = lastbit.swiglu(x.copy_(values))
    torch.cuda.synchronize()
    assert_same_bits(y, expected)


def test_a_decoding_step_replays_in_a_graph():
    x, state, weight = step_inputs()
    slots = torch.tensor([1, 0], device="cuda")
    eager_state = state.clone()
    lastbit.causal_conv1d_update(x, state.clone(), weight, state_indices=slots)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = lastbit.causal_conv1d_update(x, state, weight, state_indices=slots)
    for _ in range(3):
        x.normal_()
        graph.replay()
        expected = lastbit.causal_conv1d_update(x, eager_state, weight, state_indices=slots)
        assert_same_bits((y, state), (expected, eager_state))


def test_bad_slots_on_the_device_are_reported_on_request():
    with lastbit.using(check_device_indices=True):
        lastbit.causal_conv1d_update(*step_inputs(), state_indices=torch.tensor([1, -1]).cuda())
        with pytest.raises(ValueError, match="slots"):
            lastbit.causal_conv1d_update(*step_inputs(), state_indices=torch.tensor([0, 2]).cuda())


def test_tensors_on_two_devices_are_refused():
    x, state, weight = step_inputs()
    with pytest.raises(ValueError, match="weight: expected"):
        lastbit.causal_conv1d_update(x, state, weight.cpu())
