"""What the report of `as_gpu` names, beyond the single calls that the recordings cover."""

import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import ModuleSpec

import pytest
import torch
import torch.nn.functional as F
import transformers
from tools.recorder import models
from tools.recorder.edges import product_with_setting

import lastbit
from lastbit._torch.as_gpu import norms
from support import assert_same_bits

CLEAN = "Every call lay where the stock GPU is known to agree.\nThat is known of PyTorch 2.11"
BF16, F16 = torch.bfloat16, torch.float16
pytestmark = pytest.mark.filterwarnings("ignore")


def ones(*shape, dtype=BF16):
    return torch.ones(shape, dtype=dtype)


def reported(function):
    with lastbit.as_gpu() as report:
        function()
    return str(report)


def test_the_report_counts_calls_outside_the_known_range():
    with lastbit.as_gpu() as report:
        torch.ones(16, 64).mean(-1).softmax(0)
        assert str(report).startswith(CLEAN)
        for _ in range(2):
            torch.ones(15, 64).mean(-1)
        torch.ones(2049).softmax(0)
    assert report.outside == {
        "aten.mean: fewer than 16 rows": 2,
        "aten._softmax: rows longer than 2048": 1,
    }


def under(context, function):
    with context:
        function()


def stepped(kind, **options):
    weight = torch.ones(4)
    weight.grad = torch.ones(4)
    kind([weight], **options).step()


def product():
    return ones(16, 16) @ ones(16, 16)


def norm_from_native_code(x):
    with torch._C.DisableTorchFunction():
        return torch.rms_norm(x, [8])


@pytest.mark.parametrize(
    ("words", "function"),
    [
        ("dtype=float32", lambda: F.softmax(ones(2, 1025, dtype=F16), -1, dtype=torch.float32)),
        ("dtype=float32", lambda: ones(2, 2048, dtype=F16).log_softmax(-1, torch.float32)),
        ("dtype=float32", lambda: F.softmin(ones(2, 1025, dtype=F16), -1, dtype=torch.float32)),
        ("may split", lambda: ones(512, 8192) @ ones(8192, 64)),
        ("may split", lambda: F.linear(ones(512, 2568), ones(64, 2568))),
        ("repeated", lambda: ones(4).scatter(0, torch.tensor([1, 1]), ones(2))),
        ("repeated", lambda: ones(4).long().index_copy(0, torch.tensor([1, 1]), torch.arange(2))),
        ("random", lambda: torch.randn(3)),
        ("random", lambda: F.dropout(ones(3))),
        ("random", lambda: torch.multinomial(torch.ones(3), 1)),
        ("random", lambda: torch.zeros(3, dtype=torch.long).random_(5)),
        ("AdamW.step", lambda: stepped(torch.optim.AdamW)),
        ("SGD.step", lambda: stepped(torch.optim.SGD)),
        ("backward", lambda: (torch.ones(1, requires_grad=True) * 3).sum().backward()),
        ("aten.lstm_cell", lambda: torch.nn.LSTMCell(8, 8).bfloat16()(ones(16, 8))),
        ("torch.compile", lambda: torch.compile(lambda x: x * x + x)(ones(4))),
        ("TorchScript", lambda: norm_from_native_code(ones(16, 8))),
        ("counts as a number", lambda: ones(4) / torch.tensor(3.0).sqrt()),
        ("counts as a number", lambda: ones(4) / torch.full((), 3).float().clone()),
        ("an output that", lambda: torch.mm(ones(8, 8), ones(8, 8), out=ones(8, 9)[:, 1:])),
        (
            "self-attention",
            lambda: torch.nn.MultiheadAttention(8, 1).eval()(*[torch.ones(2, 8)] * 3),
        ),
        ("its own report", lambda: in_a_thread(lastbit.as_gpu()(torch.ones(3).std))),
        ("8-bit floats", lambda: ones(4).to(torch.float8_e4m3fnuz)),
        (
            "in no recording",
            lambda: ones(4).long().index_reduce(0, torch.arange(4), ones(4).long(), "amax"),
        ),
        ("lastbit's own", lambda: lastbit.attention(*[ones(1, 1, 2, 8)] * 3)),
        ("lastbit's own", lambda: lastbit.matmul(ones(8, 8), ones(8, 8), order="portable")),
        (
            "lastbit's own",
            lambda: lastbit.quantized_matmul(ones(1, 32), ones(1, 34).byte(), format="q8_0"),
        ),
        ("other statistics", lambda: torch.native_batch_norm(ones(2, 4), *ones(4, 4), False, 0, 1)),
        ("rounds their count", lambda: ones(1, 1).expand(8197, 4099).contiguous().mean(-1)),
        (
            "lastbit's own",
            lambda: lastbit.gated_delta_rule(*[ones(1, 2, 1, 4)] * 3, *[ones(1, 2, 1)] * 2),
        ),
    ],
)
def test_what_no_recording_vouches_for_is_named(words, function):
    assert words in reported(function)


@pytest.mark.parametrize(
    "function",
    [
        product,
        lambda: F.softmax(ones(2, 1024, dtype=F16), -1, dtype=torch.float32),
        lambda: ones(2, 2048, dtype=F16).float().softmax(-1),
        lambda: F.softmax(ones(2, 2048), -1, dtype=torch.float32),
        lambda: F.linear(ones(1, 2560), ones(64, 2560)),
        lambda: ones(4).scatter(0, torch.tensor([1, 2]), ones(2)),
        lambda: ones(4).__setitem__(torch.tensor([1, 1]), 0),
        lambda: F.dropout(ones(3), training=False),
        lambda: stepped(torch.optim.AdamW, foreach=False),
        lambda: ones(4) / torch.tensor(3.0, device="cpu"),
        lambda: ones(2) / ones(2).sum(),
        lambda: lastbit.swiglu(ones(2, 8)),
        lambda: lastbit.attention(*[ones(1, 1, 2, 8)] * 3, order="stock"),
        lambda: lastbit.matmul(ones(8, 8), ones(8, 8)),
    ],
)
def test_what_one_does_is_not(function):
    assert reported(function).startswith(CLEAN)


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU it is on")
def test_an_autocast_that_pytorch_turned_off_is_named():
    early = torch.autocast("cuda")
    assert "torch.autocast" in reported(lambda: under(early, product))
    with early:
        assert "torch.autocast" in reported(product)


@pytest.mark.parametrize(
    ("name", "value", "dtype"),
    [
        ("allow_fp16_accumulation", True, F16),
        ("fp32_precision", "tf32", torch.float32),
        ("fp32_precision", "bfx9", torch.float32),
    ],
)
def test_a_setting_that_changes_the_gpus_products_is_named(name, value, dtype):
    x = ones(2, 40, 40, dtype=dtype)
    assert reported(lambda: x @ x).startswith(CLEAN)
    if value == "bfx9" and torch.__version__ < "2.16":
        pytest.skip("this PyTorch has no bfx9")
    report = reported(lambda: product_with_setting(name, value, x, x))
    assert (name if value is True else value) in report


@pytest.mark.skipif(torch.__version__ < "2.12", reason="it has one rms_norm")
def test_so_is_a_package_that_changes_its_rms_norm(monkeypatch):
    package = types.ModuleType("cutlass")
    package.__spec__ = ModuleSpec("cutlass", None)
    monkeypatch.setitem(sys.modules, "cutlass", package)
    monkeypatch.setattr(norms, "_has_other_rms_norm", norms._has_other_rms_norm.__wrapped__)
    assert "CuTeDSL" in reported(lambda: F.rms_norm(ones(2, 8), [8]))


def test_an_outer_block_hears_of_an_inner_ones_calls():
    with lastbit.as_gpu() as outer:
        torch.ones(3).sum()
        with lastbit.as_gpu() as inner:
            torch.ones(2049).softmax(0)
    assert [*inner.outside] == ["aten._softmax: rows longer than 2048"]
    assert outer.outside == inner.outside + type(inner.outside)(["aten.sum: fewer than 16 rows"])


def in_a_thread(function):
    thread = threading.Thread(target=function, name="streamer")
    thread.start()
    thread.join()


def test_the_mode_ends_with_its_block_and_stays_in_its_thread():
    x, results = torch.rand(3), []
    with pytest.raises(ZeroDivisionError), lastbit.as_gpu(), lastbit.as_gpu() as report:
        in_a_thread(lambda: results.append(x.lgamma()))
        raise ZeroDivisionError
    assert_same_bits(results, [x.lgamma()])
    assert "saw no call" in str(report)
    assert [*report.outside] == ["thread 'streamer': it ran outside the mode"]
    assert threading.getprofile() is None


def test_a_pools_thread_is_named_if_it_ran():
    with ThreadPoolExecutor(1, "pool") as pool:
        pool.submit(threading.Event().wait, 0.05).result()
        threading.Event().wait(0.05)  # For it to fall asleep.
        assert reported(product).startswith(CLEAN)
        assert "thread 'pool_0'" in reported(lambda: [product(), pool.submit(product).result()])


def test_a_thread_can_join_a_report():
    x, results = torch.rand(3, 50), []
    with lastbit.as_gpu() as report:
        in_a_thread(lastbit.as_gpu(report=report)(lambda: results.append(x.exp().sum(1))))
        assert_same_bits(results, [x.exp().sum(1)])
    assert report.outside == {"aten.sum: fewer than 16 rows": 2}


@pytest.mark.parametrize("family", ["llama", "gptj"])
def test_tables_from_the_hosts_math_are_named(family):
    sizes = {"n_embd": 64, "n_head": 2, "n_layer": 1, "rotary_dim": 16, "vocab_size": 512}
    config = transformers.AutoConfig.for_model(family, **models.CONFIGS.get(family, sizes))
    tokens = models.tokens(1, 16, 512)

    def build():
        return transformers.AutoModelForCausalLM.from_config(config).eval()

    outside = build()
    with lastbit.as_gpu():
        inside = build()
    assert "depend on the processor" in reported(lambda: outside(tokens))
    assert "depend on the processor" not in reported(lambda: inside(tokens))


def test_a_recorded_model_has_a_clean_report():
    model = models.build("gpt2", models.CONFIGS["gpt2"], BF16)
    tokens = models.tokens(1, 24, 512)
    assert reported(lambda: model(tokens)).startswith(CLEAN)
    model = models.build("llama", models.CONFIGS["llama"], BF16)
    assert "processor" not in reported(lambda: model(tokens))
