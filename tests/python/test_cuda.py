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
