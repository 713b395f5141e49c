"""`as_gpu` on single operators: the GPU's recorded bits, and what it refuses and reports."""

import functools
import math

import pytest
import torch
import torch.nn.functional as F
from tools.recorder.calls import DTYPES, digest_of
from tools.recorder.checking import recompute
from tools.recorder.operators import operators
from tools.recorder.recordings import DIGESTS, EXPRESSIONS
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import lastbit
from support import RECORDINGS, assert_same_bits, each_setting

BF16 = torch.bfloat16


def as_gpu(function, *args, **kwargs):
    with lastbit.as_gpu():
        return function(*args, **kwargs)


@each_setting
def test_the_recorded_expressions_match(setting):
    with lastbit.using(**setting):
        outcomes = list(recompute(RECORDINGS / EXPRESSIONS, "cpu"))
    assert len(outcomes) == 94
    assert [outcome.name for outcome in outcomes if not outcome.is_same] == []


@pytest.mark.parametrize("stock", [False, True])
@pytest.mark.parametrize("name", DIGESTS)
def test_an_operator_has_the_gpus_bits_or_is_reported(name, stock, device):
    outcomes = list(recompute(RECORDINGS / name, device, stock))
    assert len(outcomes) == sum(len(DIGESTS[name](dtype)) for dtype in DTYPES)
    assert [o.name for o in outcomes if not o.is_same and not o.outside] == []
    assert sum(not o.outside for o in outcomes) > (0.5 if name == "shapes.json" else 0.6) * len(
        outcomes
    )


def test_every_replacement_is_near_pytorchs_own_result():
    """This covers the calls that are reported, which no recording binds."""
    for name, call in operators(torch.float32).items():
        if name.startswith(("to ", "topk", "sort")):  # The CPU settles ties and overflow otherwise.
            continue
        tensors = [x[512:] if x.shape == (1 << 15,) else x for x in call.tensors]
        expected = call.function(*[x.clone() for x in tensors])
        with lastbit.as_gpu():
            actual = call.function(*[x.clone() for x in tensors])
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=3e-3, equal_nan=True, msg=name)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_cpu_and_cuda_agree_at_any_shape(dtype):
    calls = operators(dtype) | DIGESTS["shapes.json"](dtype)
    with lastbit.as_gpu():
        results = {name: (call.on("cpu"), call.on("cuda")) for name, call in calls.items()}
    assert [name for name, (a, b) in results.items() if digest_of(a) != digest_of(b)] == []


def test_inference_mode_changes_no_bit():
    for name, call in operators(BF16).items():
        if sum(x.numel() for x in call.tensors) < 200_000:
            with lastbit.as_gpu():
                expected = call.on("cpu")
                with torch.inference_mode():
                    actual = call.on("cpu")
            assert digest_of(actual) == digest_of(expected), name


REARRANGED = {
    "sum": lambda x: x.sum(-1),
    "mean over an outer axis": lambda x: x.mean(1),
    "softmax over an outer axis": lambda x: x.softmax(1),
    "cumsum": lambda x: x.cumsum(-1),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "linear": lambda x: F.linear(x, x.new_full((5, 200), 0.3), x.new_full((5,), 0.7)),
    "gelu": F.gelu,
    "power": lambda x: 1.7**x,
}


@pytest.mark.parametrize("name", REARRANGED)
def test_neither_strides_nor_the_batch_change_a_bit(name, device):
    function, x = REARRANGED[name], torch.randn(20, 9, 200).to(device, BF16)
    whole = as_gpu(function, x)
    assert_same_bits(as_gpu(function, x.permute(2, 0, 1).contiguous().permute(1, 2, 0)), whole)
    assert_same_bits(as_gpu(function, x[3:4]), whole[3:4])


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (0, 3), (2, 1, 2, 1, 2, 1, 2, 3)])
def test_any_rank_and_no_elements(shape, device):
    x = torch.rand(shape, device=device)
    for function in (
        torch.exp,
        torch.sum,
        lambda x: x.mean(-1),
        lambda x: x.sum(0, keepdim=True),
        lambda x: x.softmax(-1),
        lambda x: x.cumsum(0),
        lambda x: x.add(x, alpha=0.3) ** 1.7,
        lambda x: x.sort(),
        lambda x: x[..., None] @ x[..., None].mT if x.ndim else x,
    ):
        torch.testing.assert_close(as_gpu(function, x), function(x), equal_nan=True)


def test_in_place_and_out_forms_have_the_plain_forms_bits(device):
    x, w = torch.randn(20, 64).to(device, BF16), torch.randn(64, 8).to(device, BF16)
    with lastbit.as_gpu():
        for plain, written in (
            (x.exp(), x.clone().exp_()),
            (F.silu(x), F.silu(x.clone(), inplace=True)),
            (x + 0.3, torch.add(x, 0.3, out=x.new_empty(0))),
            (x @ w, torch.mm(x, w, out=x.new_empty(20, 8))),
            (x.sum(-1, dtype=torch.float32), torch.sum(x, -1, out=x.new_empty(0).float())),
            (x.topk(3)[0], torch.topk(x, 3, out=(x.new_empty(0), x.new_empty(0).long()))[0]),
        ):
            assert_same_bits(written, plain)
        with pytest.raises(RuntimeError, match="can't be cast"):
            torch.arange(3, device=device).div_(2)


def test_ties_go_to_the_lowest_index(device):
    x = torch.tensor([1, 3, 3, -0.0, 3, 0, math.nan, 1], device=device).repeat(9)
    with lastbit.as_gpu() as report:
        assert x.topk(12).indices.tolist() == [*range(6, 72, 8), 1, 2, 4]
        assert x.topk(3, largest=False).indices.tolist() == [3, 5, 11]
        assert x.double().topk(3, largest=False).indices.tolist() == [3, 5, 11]
        assert x[:8].argsort().tolist() == [3, 5, 0, 7, 1, 2, 4, 6]
        assert x[:8].argsort(descending=True).tolist() == [6, 1, 2, 4, 0, 7, 3, 5]
    assert all("equal values" in call for call in report.outside)
    assert report.outside.total() == 5


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("aten.lgamma", torch.lgamma),
        ("aten.prod", torch.prod),
        ("aten.lgamma", lambda x: x.long().lgamma()),
        ("aten.round", lambda x: x.round(decimals=2)),
        ("aten.kthvalue", lambda x: x.long().kthvalue(2)),
        ("aten.exp in torch.float64", lambda x: x.double().exp()),
        ("aten.mm in torch.float64", lambda x: x.double() @ x.double()),
        ("aten.mul in torch.complex64", lambda x: x.cfloat() * x),
        ("aten.convolution transposed", lambda x: F.conv_transpose1d(x, x[..., None])),
        ("aten.scatter_reduce", lambda x: x.scatter_reduce(0, x.long() * 0, x, "sum")),
    ],
)
def test_an_unknown_operator_is_refused_by_name_or_listed(name, function):
    x = torch.rand(4, 4) + 1
    with pytest.raises(lastbit.UnknownOperationError, match=f"as_gpu: {name}: "):
        as_gpu(function, x)
    with lastbit.as_gpu(allow_unknown=True) as report:
        result = function(x)
    assert [*report.unknown] == [name]
    assert name in str(report)
    torch.testing.assert_close(result, function(x))


def test_a_refused_call_writes_nothing():
    x = torch.rand(5)
    before = x.clone()
    with pytest.raises(lastbit.UnknownOperationError):
        as_gpu(x.lgamma_)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        as_gpu(torch.mm, torch.ones(5, 3), torch.ones(4, 1), out=x.view(5, 1))
    assert_same_bits(x, before)


def test_lastbits_own_functions_and_compiled_ones_run_under_it():
    x = torch.randn(4, 64)
    assert_same_bits(as_gpu(lastbit.swiglu, x), lastbit.swiglu(x))
    compiled = torch.compile(lambda x: x.exp().sum(-1))
    assert_same_bits(as_gpu(compiled, x), lastbit.row_sum(lastbit.elementwise(x, "exp_precise")))


def layers(x, w, b):
    x = F.rms_norm(F.linear(x, w, b), (16,), b)
    x = F.layer_norm(F.scaled_dot_product_attention(x, x, x, is_causal=True), (16,), b, w[0])
    x = F.logsigmoid(x).cumsum(-1) / 3 + F.gelu(x).softmax(1)
    return x.mul_(0.3).exp_().topk(5)[0].log_softmax(-1)


def test_a_gradient_is_right_or_raises(device):
    tensors = [
        torch.randn(n, device=device, requires_grad=True) for n in ((2, 5, 16), (16, 16), 16)
    ]
    with lastbit.as_gpu():
        y = layers(*tensors)
        with torch.no_grad():
            assert_same_bits(y, layers(*tensors))
        with pytest.raises(lastbit.UnknownOperationError, match="backward"):
            y.sum().backward(retain_graph=True)
    upstream = torch.randn_like(y)
    expected = torch.autograd.grad(layers(*tensors), tensors, upstream)
    torch.testing.assert_close(
        torch.autograd.grad(y, tensors, upstream), expected, rtol=1e-3, atol=1e-4
    )


class Block(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = torch.nn.Linear(16, width), torch.nn.Linear(width, 16)

    def forward(self, x):
        x = F.rms_norm(self.first(x).tanh(), [self.first.out_features])
        heads = x.unflatten(-1, (2, -1)).transpose(1, 2)
        x = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return self.second(x.transpose(1, 2).flatten(2))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("width", [16, 24])
def test_a_checkpoint_has_stocks_gradients(width, reentrant):
    block, x = Block(width), torch.randn(1, 16, 16, requires_grad=True)
    leaves = [x, *block.parameters()]
    expected = torch.autograd.grad(block(x).square().sum(), leaves)
    with lastbit.as_gpu():
        y = checkpoint(block, x, use_reentrant=reentrant)
        with torch.no_grad():
            assert_same_bits(y, block(x))
    y.square().sum().backward()
    torch.testing.assert_close([leaf.grad for leaf in leaves], [*expected], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.transpose(1, 2).sort(),
        lambda x: x.transpose(1, 2).mul(1e10).to(torch.int32),
        lambda x: torch.addcmul(x[0], x.mT, x),
        lambda x: torch.pow(x[0].abs(), x.mT),
        lambda x: x.mT.index_put((torch.tensor([0, 0]),), x[:2], accumulate=True),
        lambda x: F.conv2d(x.to(memory_format=torch.channels_last), x),
        lambda x: F.conv2d(x, x[:, :1].to(memory_format=torch.channels_last), groups=4),
        lambda x: F.scaled_dot_product_attention(*[x.transpose(1, 2)] * 3),
        lambda x: F.interpolate(x.to(memory_format=torch.channels_last), scale_factor=2),
        lambda x: F.max_pool2d(x, 2),
        lambda x: torch.softmax(x.half(), 1, torch.float32, out=x.new_empty(0)),
        lambda x: F.linear(x, x[0, 0], x[0, 0, 0], out=x.new_empty(0)),
        lambda x: F.linear(x[0, 0], x[0, 1], out=x.new_empty(4, 4).T),
    ],
)
def test_a_result_has_pytorchs_strides(function):
    x = torch.randn(4, 4, 4, 4)
    for _ in range(2):  # The second time, PyTorch's own kernel does not run.
        for ours, theirs in zip(*map(tree_leaves, (as_gpu(function, x), function(x))), strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            assert ours.squeeze().stride() == theirs.squeeze().stride()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 1.0 - (x > 0),
        lambda x: x.scatter_add(0, torch.zeros(5, dtype=torch.long), x[:3]),
        lambda x: x.bfloat16().scatter_add(0, torch.zeros(5, dtype=torch.long), x[:1].bfloat16()),
        lambda x: F.conv1d(x[None, None], x[None, None, :2], padding=-1),
        lambda x: x[1:].add_(x[:-1], alpha=0.3),
        lambda x: torch.exp(x[1:], out=x[:-1]),
        lambda x: x[:1].expand(4).exp_(),
        lambda x: x.index_add(0, torch.tensor([9, 9]), x[:2]),
        lambda x: x.index_put((torch.tensor([-9, -9]),), x[:2]),
        lambda x: torch.addmm(x[:3], x.view(2, 4), x.view(4, 2), beta=0),
        lambda x: F.scaled_dot_product_attention(*[x.view(4, 2)] * 3, x[:3] > 0),
    ],
)
def test_what_pytorch_refuses_is_refused(function):
    x = torch.rand(8)
    before = x.clone()
    as_gpu(before.clone()[1:].add_, before[:-1], alpha=0.3)  # The same kind of call, but apart.
    with pytest.raises((RuntimeError, IndexError)) as stock:
        function(x.clone())
    with pytest.raises(stock.type) as ours:
        as_gpu(function, x)
    assert ours.type is stock.type
    assert_same_bits(x, before)


def test_calls_that_only_compare_or_count_are_served():
    x = torch.rand(50)
    with lastbit.as_gpu():
        assert torch.allclose(x, x + 1e-9) and not torch.allclose(x, x + 1)
        assert torch.tensor([1e38, 2.9e38, 0]).histc(4, 0, 3e38).tolist() == [1, 1, 0, 1]
        assert x.histc(5).sum() == 50


@pytest.mark.parametrize("selective", [False, True])
@pytest.mark.parametrize("inside", [False, True])
def test_a_checkpoints_second_run_makes_the_same_choices(selective, inside):
    def choose(x):
        return F.linear(x, x.detach().sign()).topk(3).values

    x = torch.randn(40, 8).round().requires_grad_()  # With many ties.
    contexts = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
    options = {"context_fn": contexts} if selective else {}
    with lastbit.as_gpu(allow_unknown=True):
        plain, y = choose(x), checkpoint(choose, x, use_reentrant=False, **options)
        gradients = [torch.autograd.grad(z.sum(), x) for z in (y, plain)] if inside else None
    gradients = gradients or [torch.autograd.grad(z.sum(), x) for z in (y, plain)]
    assert gradients[0][0].count_nonzero()
    assert_same_bits(*gradients)


def test_another_mode_may_lie_inside_the_block():
    block, x = Block(16), torch.randn(1, 16, 16)
    with lastbit.as_gpu() as alone:
        expected = block(x)
    with lastbit.as_gpu() as report, FlopCounterMode(display=False):
        assert_same_bits(block(x), expected)
    assert report.outside == alone.outside


def test_blocks_may_end_out_of_turn():
    def holding():
        with lastbit.as_gpu():
            yield

    generator, x = holding(), torch.ones(2)
    next(generator)
    with lastbit.as_gpu():
        generator.close()
        with pytest.raises(lastbit.UnknownOperationError):
            x.lgamma()
    assert x.lgamma().tolist() == [0, 0]
    with pytest.raises(TypeError, match="got a generator"):
        lastbit.as_gpu()(holding)


def test_a_product_that_counts_for_nothing_is_not_read():
    ones = torch.ones(2, 2)
    assert as_gpu(torch.addmm, ones, ones * math.nan, ones, alpha=0).equal(ones)
