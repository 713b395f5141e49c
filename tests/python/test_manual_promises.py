"""Promises of the manual that span several operations, or that no operation's own tests reach."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import lastbit
from lastbit import testing
from support import assert_same_bits, each_setting, run_python

#: Each operation along a sequence, with the name of its number of tokens in `testing.generate`.
TOKENS = {"causal_conv1d": "T", "selective_scan": "T", "gated_delta_rule": "T", "mamba3_siso": "L"}


def test_every_kernel_fits_in_a_stack_of_128_kib():
    run_python("""
import concurrent.futures, threading, lastbit
cases = lastbit.testing.suite()
def run_all():
    for target in lastbit.targets():
        with lastbit.using(target=target, threads=1):
            for case in cases:
                lastbit.testing.run_case(case)
threading.stack_size(128 << 10)
concurrent.futures.ThreadPoolExecutor(1).submit(run_all).result()
""")


@pytest.mark.parametrize("op", TOKENS)
def test_one_compiled_graph_serves_every_length(op):
    torch._dynamo.reset()
    function, counter = getattr(lastbit, op), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=counter)
    for length in (11, 23, 71):
        inputs = testing.generate(op, {TOKENS[op]: length}, framework="torch").inputs
        assert_same_bits(compiled(**inputs, final_state=True), function(**inputs, final_state=True))
    assert counter.frame_count == 1


@each_setting
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_selective_scan_has_one_answer_in_a_batch_packed_or_in_pieces(setting, dtype):
    x, dt = torch.randn(2, 70, 4, 32).to(dtype), torch.rand(2, 70, 4).to(dtype)
    B, C = torch.randn(2, 2, 70, 2, 32).to(dtype)
    A = -torch.rand(4)

    def scan(select, **states):
        tensors = select(x), select(dt), A, select(B), select(C)
        return lastbit.selective_scan(*tensors, final_state=True, **states)

    with lastbit.using(**setting):
        y, final = scan(lambda z: z)
        packed = scan(lambda z: z.flatten(0, 1)[None], cu_seqlens=[0, 70, 140])
        assert_same_bits(packed, (y.flatten(0, 1)[None], final))
        state = None
        for tokens in (slice(0, 3), slice(3, 4), slice(4, 70)):
            piece, state = scan(lambda z, tokens=tokens: z[1:, tokens], initial_state=state)
            assert_same_bits(piece, y[1:, tokens])
        assert_same_bits(state, final[1:])


def test_the_operators_can_be_registered_by_hand():
    run_python(
        "import sys, lastbit; lastbit.register_torch_operators()\n"
        "sys.modules['torch'].ops.lastbit.swiglu"
    )
