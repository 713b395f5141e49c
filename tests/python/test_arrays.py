"""What a call does with the caller's arrays."""

import ml_dtypes
import numpy as np
import pytest
import torch

import lastbit
from support import assert_same_bits, to_numpy


def test_in_place_calls_return_the_callers_memory_and_bump_its_version(device):
    x, q, k = (torch.randn(1, 2, 3, 8, device=device) for _ in range(3))
    before = x.clone()
    gate = lastbit.swiglu_(x)
    assert gate.data_ptr() == x.data_ptr() and x._version == 1
    assert_same_bits(x, torch.cat([lastbit.swiglu(before), before[..., 4:]], dim=-1))
    assert lastbit.residual_(x, torch.ones(8, device=device), q) is x
    assert (x._version, q._version) == (2, 0)
    results = lastbit.rms_rope_(q, k, None, 1e-6)
    assert results[0] is q and results[1] is k
    assert (q._version, k._version) == (1, 1)


def test_swiglu_rn_is_the_precise_flavour():
    x = torch.randn(64, 64)
    assert_same_bits(lastbit.swiglu_rn(x), lastbit.swiglu(x, math="cuda_precise"))
    assert not torch.equal(lastbit.swiglu_rn(x), lastbit.swiglu(x))


def test_inference_mode_and_default_device_change_nothing():
    x = torch.randn(2, 8)
    expected = lastbit.swiglu(x)
    with torch.inference_mode():
        assert_same_bits(lastbit.swiglu_(x.clone()), expected)
    with torch.device("meta"):
        assert_same_bits(lastbit.swiglu(x), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_numpy_views_of_any_stride_are_read_and_written_in_place(dtype):
    wide = np.random.default_rng(0).normal(size=(5, 140)).astype(dtype)
    view = wide[::-1, 1:133:2]
    target = np.zeros((33, 6), dtype)
    out = target.T[1:]
    assert lastbit.swiglu(view, out=out) is out
    assert out.tobytes() == lastbit.swiglu(view.copy()).tobytes()
    assert not target[:, 0].any()


def test_a_broadcast_input_is_not_expanded():
    x = torch.randn(1, 1, 8).expand(1, 1 << 40, 8)
    assert_same_bits(lastbit.causal_conv1d_states(x, 3), x[:, :3].mT.contiguous())


def test_outputs_keep_the_memory_order_of_x(device):
    weight = torch.randn(4, 8, device=device)
    for x in (torch.randn(2, 5, 8, device=device), torch.randn(2, 8, 5, device=device).mT):
        assert lastbit.causal_conv1d(x, weight)[0].stride() == x.stride()


def test_empty_tensors(device):
    assert lastbit.swiglu(torch.empty(0, 8, device=device)).shape == (0, 4)
    state = torch.randn(2, 8, 3, device=device)
    x, weight = torch.empty(2, 0, 8, device=device), torch.randn(4, 8, device=device)
    y, final = lastbit.causal_conv1d(x, weight, initial_state=state, final_state=True)
    assert y.shape == (2, 0, 8)
    assert_same_bits(final, state)


def test_a_lazily_negated_tensor_is_read_with_its_sign_and_never_written():
    values = torch.randn(1, 2, 1, 8)
    for x in (torch.randn(1, 2, 1, 8, dtype=torch.complex64).conj().imag, torch._neg_view(values)):
        before = x.resolve_neg()
        assert_same_bits(lastbit.swiglu(x), lastbit.swiglu(before))
        for write in (lastbit.swiglu_, lambda x: lastbit.rms_rope_(x, None, None, 1e-6)):
            with pytest.raises(ValueError, match="lazily negated"):
                write(x)
        assert_same_bits(x.resolve_neg(), before)


@pytest.mark.parametrize("offsets", [[0, 2, 3], (0, 2, 3), np.array([0, 2, 3])])
def test_indices_may_be_lists(offsets, device):
    x, weight = np.float32([[[1], [2], [3]]]), np.float32([[1000], [100], [10], [1]])
    for arrays in ((x, weight), [torch.from_numpy(a).to(device) for a in (x, weight)]):
        y, _ = lastbit.causal_conv1d(*arrays, cu_seqlens=offsets)
        assert y.flatten().tolist() == [1, 12, 3]


def test_bfloat16_is_rounded_not_truncated():
    x = np.array([0x3F808001, 0x3F808000, 0x3F818000], np.uint32).view(np.float32)
    y = lastbit.cast_rope(x.reshape(1, 1, 1, 3))
    assert y.dtype == ml_dtypes.bfloat16
    assert y.view(np.uint16).ravel().tolist() == [0x3F81, 0x3F80, 0x3F82]


def test_the_update_takes_true_and_false_for_silu():
    x, state, weight = torch.randn(2, 8, 3), torch.randn(2, 8, 4), torch.randn(8, 4)
    for flag, activation in ((True, "silu"), (False, None)):
        y = lastbit.causal_conv1d_update_bdt_impl(x, state.clone(), weight, activation=flag)
        expected = lastbit.causal_conv1d(x.mT, weight.T, initial_state=state, activation=activation)
        assert_same_bits(y.mT, expected[0])


def test_mamba3_on_numpy_broadcasts_angles_and_takes_four_nones():
    keys, values, rates, bias = (1, 5, 1, 8), (1, 5, 2, 4), (1, 2, 5), (2, 8)
    shapes = (keys, keys, values, rates, rates, rates, bias, bias, (1, 5, 1, 3))
    tensors = [torch.rand(shape) for shape in shapes]
    y = lastbit.mamba3_siso_combined(*map(to_numpy, tensors), Input_States=[None] * 4, chunk_size=2)
    expected, _ = lastbit.mamba3_siso(*tensors[:-1], tensors[-1].repeat(1, 1, 2, 1))
    assert_same_bits(torch.from_numpy(y), expected)


ONES = torch.ones(2, 4)
READ_ONLY = np.broadcast_to(np.ones(4, np.float32), (1, 4))
FLOATS = "expected float32, float16 or bfloat16"
INTEGERS = "cu_seqlens: expected int32 or int64"


def packed(x, offsets):
    return lastbit.causal_conv1d(x[None], x, cu_seqlens=offsets)


def enter(**settings):
    return lastbit.using(**settings).__enter__()


@pytest.mark.parametrize(
    "error, message, call",
    [
        (ValueError, "swiglu: x: expected", lambda: lastbit.swiglu(torch.ones(2, 3))),
        (TypeError, f"x: {FLOATS}, got torch.float64", lambda: lastbit.swiglu(ONES.double())),
        (TypeError, f"x: {FLOATS}, got float64", lambda: lastbit.swiglu(np.ones(4))),
        (TypeError, f"{INTEGERS}, got torch.int8", lambda: packed(ONES, torch.ones(2).char())),
        (TypeError, f"{INTEGERS}, got int8", lambda: packed(ONES.numpy(), np.int8([0, 2]))),
        (TypeError, "cu_seqlens: expected i32 or i64", lambda: packed(ONES, [0, 1.5])),
        (TypeError, "cu_seqlens: expected .* integers", lambda: packed(ONES, [0, [2]])),
        (TypeError, "cu_seqlens: expected .* got str", lambda: packed(ONES.numpy(), "0,2")),
        (TypeError, "cu_seqlens: expected a numpy", lambda: packed(ONES.numpy(), torch.arange(3))),
        (TypeError, "threads: expected an int, got float", lambda: enter(threads=2.0)),
        (ValueError, "threads: expected .* at most 4096", lambda: enter(threads=1 << 40)),
        (TypeError, "target: expected a str, got int", lambda: enter(target=2)),
        (TypeError, "indices: expected a bool", lambda: enter(check_device_indices="no")),
        (TypeError, "x: expected .* got i32", lambda: lastbit.swiglu(ONES.int())),
        (TypeError, "native byte order", lambda: lastbit.swiglu(np.ones(4, ">f4"))),
        (TypeError, "x: expected a torch.Tensor or .* got list", lambda: lastbit.swiglu([1.0])),
        (TypeError, "value: expected a torch.Tensor", lambda: lastbit.swiglu(ONES, ONES.numpy())),
        (TypeError, "expected a strided tensor", lambda: lastbit.swiglu(ONES.to_sparse())),
        (ValueError, "swiglu: ", lambda: lastbit.swiglu(None)),
        (ValueError, "value: expected device cpu", lambda: lastbit.swiglu(ONES, ONES.to("meta"))),
        (
            ValueError,
            r"weight: expected shape \[D, W\], got \[1, 2, 4\]",
            lambda: lastbit.causal_conv1d_update_bdt_impl(ONES, ONES, ONES[None]),
        ),
        (ValueError, "rank of at most 6", lambda: lastbit.swiglu(torch.ones((2,) * 7))),
        (ValueError, "expected a writable array", lambda: lastbit.swiglu_(READ_ONLY)),
        (ValueError, "math: .*portable", lambda: lastbit.swiglu(ONES, math="fast!")),
        (ValueError, "y: expected .*overlap", lambda: lastbit.swiglu(ONES, out=ONES[:, 1:3])),
        (TypeError, r"rotary: expected \(cos, sin\)", lambda: lastbit.cast_rope(ONES, ONES)),
        (TypeError, "eps: expected a number", lambda: lastbit.rms_rope_(ONES, None, None, "1")),
        (ValueError, "backend: .*scalar", lambda: enter(backend="gpu")),
    ],
)
def test_bad_input_is_named(error, message, call):
    with pytest.raises(error, match=message):
        call()
    assert (ONES == 1).all()


def test_a_refused_update_leaves_the_state_alone():
    state = torch.ones(3, 4, 3)
    for slots in ([0, 3], [1, 1]):
        with pytest.raises(ValueError, match="state_indices: expected"):
            lastbit.causal_conv1d_update(
                ONES * 2, state, torch.ones(4, 4), state_indices=torch.tensor(slots)
            )
    assert (state == 1).all() and state._version == 0
