"""`scaled_dot_product_attention` in the three modes."""

import contextlib
import math

import pytest
import torch
import torch.nn.functional as F
from tools.recorder.calls import DTYPES
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right, causal_upper_left

import lastbit
from support import MODES, assert_same_bits


def attending(mode):
    return MODES[mode]()(F.scaled_dot_product_attention)


@pytest.fixture(params=MODES)
def attention(request):
    return attending(request.param)


one_order = pytest.mark.parametrize("attention", ["reproducible", "as_gpu"], indirect=True)


def test_scores_stay_in_float32(attention, device):
    q = torch.full((1, 1, 2, 64), 40.0, dtype=torch.float16, device=device)
    assert attention(q, q, q.new_tensor([1, 3]).view(1, 1, 2, 1)).flatten().tolist() == [2, 2]
    q = torch.tensor([[32.0, 4]], dtype=torch.bfloat16, device=device)
    y = attention(q, q.new_tensor([[32, 0], [32, 1]]), q.new_tensor([[0], [1]]), scale=1)
    assert y.item() == q.new_tensor(1 / (1 + math.exp(-4))).item()


@one_order
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_query_that_sees_nothing_gets_zeros(attention, dtype, device):
    q, k, v = torch.randn(3, 2, 4, 8).to(device, dtype)
    visible = torch.ones(4, 4, dtype=torch.bool, device=device)
    visible[1] = False
    for mask in (visible, visible.to(dtype).log()):
        y = attention(q * 300, k * 300, v, mask)
        assert y[:, 1].count_nonzero() == 0 and y.isfinite().all() and y[:, 0].count_nonzero()


def test_a_hidden_key_stays_hidden_whatever_its_score(attention, device):
    q, k = torch.tensor([[1e19]], device=device), torch.tensor([[-3e19], [3e19]], device=device)
    v, visible = q.new_tensor([[1], [5]]), torch.tensor([[True, False]], device=device)
    assert attention(q, k, v, visible).item() == attention(q, k, v, is_causal=True).item() == 1


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_many_small_weights_keep_their_precision(attention, dtype):
    keys = torch.zeros(300_007, 8, dtype=dtype)
    assert attention(keys[:1], keys, keys + 3).unique().tolist() == [3]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("queries", "keys"), [(1, 37), (19, 19), (150, 150), (150, 70)])
def test_it_is_as_accurate_as_pytorchs(attention, dtype, queries, keys, device):
    q = (torch.randn(2, queries, 6, 24) * 4).to(device, dtype).transpose(1, 2)
    k, v = torch.randn(2, 2, 2, keys, 24).to(device, dtype)
    for options in (
        {},
        {"is_causal": True},
        {"attn_mask": torch.rand(2, 1, 1, keys, device=device) < 0.7, "scale": 0.3},
        {"attn_mask": torch.randn(1, 6, queries, keys).to(device, dtype)},
    ):
        wide = {k: x.double() if getattr(x, "dtype", 0) == dtype else x for k, x in options.items()}
        exact, stock = (
            F.scaled_dot_product_attention(*tensors, enable_gqa=True, **named)
            for tensors, named in (
                ([q.double(), k.double(), v.double()], wide),
                ([q, k, v], options),
            )
        )
        ours = attention(q, k, v, enable_gqa=True, **options)
        assert (ours - exact).norm() <= 1.5 * (stock - exact).norm()


@one_order
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_step_has_the_bits_of_the_whole(attention, dtype, device):
    q, k, v = torch.randn(3, 2, 3, 200, 16).to(device, dtype)
    whole = attention(q, k, v, is_causal=True)
    assert_same_bits(attention(q, k, v, q.new_ones(200, 200).tril().bool()), whole)
    for end in (1, 65, 131):
        step = attention(q[1:, :, end - 1 : end], k[1:, :, :end], v[1:, :, :end])
        assert_same_bits(step, whole[1:, :, end - 1 : end])


def test_batches_of_any_rank_broadcast(attention):
    q, k = torch.randn(2, 1, 2, 1, 3, 5, 8), torch.randn(2, 1, 2, 1, 7, 8)
    torch.testing.assert_close(attention(q, k, k), F.scaled_dot_product_attention(q, k, k))


def test_attention_within_a_module_of_pytorchs_is_caught(device):
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).to(device).eval()
    x = torch.randn(2, 9, 32, device=device)
    with torch.no_grad():
        with lastbit.as_gpu() as report:
            y = layer(x)
        torch.testing.assert_close(y, layer(x), rtol=1e-4, atol=1e-4)
    assert any(call.startswith("aten.scaled_dot_product_attention") for call in report.outside)


def test_the_strides_follow_the_chosen_backend(attention):
    q = torch.randn(2, 5, 4, 8).transpose(1, 2)
    assert attention(q, q, q).stride() == q.stride()
    with sdpa_kernel(SDPBackend.MATH):
        assert attention(q, q, q).is_contiguous()


def test_millions_of_keys_all_count(attention):
    keys = torch.zeros(1, 1, 2_000_000, 2)
    torch.testing.assert_close(attention(keys[:, :, :1], keys, keys + 1), keys[:, :, :1] + 1)


def operands(queries, keys, dtype=torch.bfloat16):
    return [torch.randn(2, 4, tokens, 64).to(dtype) for tokens in (queries, keys, keys)]


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


CUDNN, EFFICIENT = SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION


@pytest.mark.parametrize(
    ("choice", "order"),
    [
        (contextlib.nullcontext, "cudnn"),
        (deterministic, "flash"),
        (lambda: sdpa_kernel(CUDNN), "cudnn"),
        (lambda: sdpa_kernel(SDPBackend.FLASH_ATTENTION), "flash"),
        (lambda: sdpa_kernel([EFFICIENT, SDPBackend.MATH]), "efficient"),
        (lambda: sdpa_kernel([EFFICIENT, CUDNN]), "cudnn"),
        (lambda: sdpa_kernel([EFFICIENT, CUDNN], set_priority=True), "efficient"),
    ],
)
def test_stock_takes_the_backend_that_the_gpu_would(choice, order):
    q, k, v = operands(9, 300)
    results = {
        name: lastbit.attention(q, k, v, order=name) for name in ("cudnn", "flash", "efficient")
    }
    with choice(), lastbit.as_gpu(stock=True) as report:
        y = F.scaled_dot_product_attention(q.requires_grad_(), k, v)
    assert [name for name in results if torch.equal(y, results[name])] == [order]
    assert y.requires_grad and not report.outside


def test_a_mask_with_three_axes_rules_out_cudnn():
    tensors = *operands(9, 300), torch.randn(4, 9, 300).bfloat16()
    assert_same_bits(attending("stock")(*tensors), lastbit.attention(*tensors, order="efficient"))


def test_stock_refuses_what_no_allowed_backend_takes():
    q, k, v = operands(9, 9)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION), pytest.raises(RuntimeError, match="No available"):
        attending("stock")(q, k, v, torch.ones(9, 9, dtype=torch.bool))


@pytest.mark.parametrize(
    ("mode", "tensors", "words"),
    [
        ("as_gpu", operands(9, 9), None),
        ("as_gpu", operands(1, 9), "another kernel"),
        ("as_gpu", [*operands(9, 9), torch.ones(9, 9, dtype=torch.bool)], "boolean mask"),
        ("as_gpu", operands(9, 9, torch.float32), "another kernel"),
        ("stock", operands(1, 256), None),
        ("stock", operands(9, 9, torch.float32), None),
        ("stock", operands(1, 257), "does not repeat its own bits"),
        ("stock", [x[0] for x in operands(9, 9)], "does not fuse"),
        ("stock", [*operands(9, 9), torch.ones(9, 9).bfloat16().T], "does not fuse"),
        ("reproducible", operands(1, 257), None),
    ],
)
def test_the_report_names_what_the_gpu_may_answer_otherwise(mode, tensors, words):
    with MODES[mode]() as report:
        F.scaled_dot_product_attention(*tensors)
    assert words in str(report) if words else not report.outside


@one_order
def test_pytorchs_causal_biases_are_masks(attention):
    q, k, v = operands(20, 20)
    whole = attention(q, k, v, is_causal=True)
    assert_same_bits(attention(q[:, :, :5], k, v, causal_upper_left(5, 20)), whole[:, :, :5])
    last = attention(q[:, :, 15:], k, v, attn_mask=causal_lower_right(5, 20))
    assert_same_bits(last, whole[:, :, 15:])
