import importlib
import inspect
import sys

import pytest
import torch
import torch.nn.functional as F

import references
from lastbit import compat
from lastbit.compat import causal_conv1d as package
from lastbit.compat import causal_conv1d_triton as port
from lastbit.compat.causal_conv1d import (
    causal_conv1d_interface,
    causal_conv1d_varlen,
    cpp_functions,
)
from lastbit.testing import load_case
from support import CASES, assert_same_bits

both = pytest.mark.parametrize("module", [package, port], ids=["package", "port"])
TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2}
DIGITS = [[1000.0, 100, 10, 1]]


def random(device, *shapes, dtype=torch.float32):
    return [torch.randn(shape).to(device, dtype) for shape in shapes]


def assert_close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual.double(), expected.double(), atol=tolerance, rtol=tolerance)


@pytest.fixture
def uninstalled():
    yield
    compat.uninstall()


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    "module, activation",
    [(package, None), (package, "silu"), (port, "silu"), (port, "relu"), (port, "identity")],
)
def test_agrees_with_a_left_padded_conv1d(module, activation, channels_last, dtype, device):
    for width in (2, 3, 4, 5):
        x, weight, bias = random(device, (2, 33, 37), (33, width), (33,), dtype=dtype)
        x = x.mT.contiguous().mT if channels_last else x
        y, state = module.causal_conv1d_fn(
            x, weight, bias, return_final_states=True, activation=activation
        )
        doubles = (t.double() for t in (x, weight, bias))
        assert y.dtype == dtype
        assert_close(y, references.convolve(*doubles, None, activation)[0], TOLERANCES[dtype])
        assert_same_bits(state, x[..., 1 - width :])


def test_the_two_defaults_differ(device):
    x, weight, state = random(device, (2, 8, 5), (8, 4), (2, 8, 3))
    for module, activation in ((package, None), (port, "silu")):
        expected, _ = references.convolve(x, weight, None, state, activation)
        assert_close(module.causal_conv1d_fn(x, weight, initial_states=state), expected)
        assert_close(module.causal_conv1d_update(x, state.clone(), weight), expected)


def test_unknown_activations_are_refused():
    x, weight = random("cpu", (2, 8, 5), (8, 4))
    with pytest.raises(NotImplementedError, match="activation"):
        package.causal_conv1d_fn(x, weight, activation="relu")
    with pytest.raises(ValueError, match="activation"):
        port.causal_conv1d_fn(x, weight, activation="gelu")


@pytest.mark.parametrize("module, name", [(package, "biasfirst-silu"), (port, "silu")])
def test_each_has_the_bits_of_its_original(module, name, device):
    case = load_case(CASES / f"causal_conv1d-{name}-f32.safetensors", "torch")
    x, weight, bias = (case.inputs[name].to(device) for name in ("x", "weight", "bias"))
    state = case.inputs["initial_state"].to(device) if "initial_state" in case.inputs else None
    y = module.causal_conv1d_fn(x.mT, weight.T, bias, None, state, activation="silu")
    assert_same_bits(y.mT, case.outputs["y"])


@both
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("state_len", [3, 6])
def test_updates_equal_the_prefill_and_shift_the_state_in_place(module, dtype, state_len, device):
    x, weight, bias = random(device, (2, 33, 9), (33, 4), (33,), dtype=dtype)
    state = x.new_zeros(2, 33, state_len)
    address = state.data_ptr()
    steps = [module.causal_conv1d_update(t, state, weight, bias, "silu") for t in x.unbind(-1)]
    expected = module.causal_conv1d_fn(x, weight, bias, activation="silu")
    assert_same_bits(torch.stack(steps, dim=-1), expected)
    assert state.data_ptr() == address
    assert_same_bits(state, x[..., -state_len:])


@both
def test_known_values(module, device):
    def tensor(values):
        return torch.tensor(values, device=device)

    def convolve(values, **options):
        return module.causal_conv1d_fn(tensor([[values]]), weight, activation=None, **options)

    weight, out = tensor(DIGITS), tensor([[[9.0, 9, 9]]])
    y, state = convolve([1.0, 2, 3], return_final_states=True, final_states_out=out)
    assert y.tolist() == [[[1, 12, 123]]] and state is out
    assert convolve([4.0, 5], initial_states=state).tolist() == [[[1234, 2345]]]
    y, state = convolve([4.0], initial_states=state, return_final_states=True)
    assert (y.item(), state.tolist()) == (1234, [[[2, 3, 4]]])
    assert convolve([1.0, 2, 3, 4], seq_idx=tensor([[0, 0, 1, -1]])).tolist() == [[[1, 12, 3, 0]]]

    pool = tensor([[[7.0, 8, 9]], [[1, 2, 3]]])
    y = module.causal_conv1d_update(
        tensor([[4.0], [5]]), pool, weight, None, None, conv_state_indices=tensor([1, -1])
    )
    assert (y.tolist(), pool.tolist()) == ([[1234], [0]], [[[7, 8, 9]], [[2, 3, 4]]])
    ring = tensor([[[3.0, 9, 1, 2]]])
    y = module.causal_conv1d_update(tensor([[4.0]]), ring, weight, None, None, tensor([5]))
    assert (y.item(), ring.tolist()) == (1234, [[[3, 4, 1, 2]]])


@both
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("tokens", [1, 20])
def test_gradients_flow_to_every_input_also_from_the_final_states(module, dtype, tokens, device):
    inputs = random(device, (2, 8, tokens), (8, 4), (8,), (2, 8, 3), dtype=dtype)
    x, weight, bias, state = (t.requires_grad_() for t in inputs)
    doubles = [t.detach().double().requires_grad_() for t in inputs]
    outputs = module.causal_conv1d_fn(x, weight, bias, None, state, True, activation="silu")
    upstream = [torch.randn_like(y) for y in outputs]
    expected = torch.autograd.grad(references.convolve(*doubles, "silu"), doubles, upstream)
    for ours, theirs in zip(torch.autograd.grad(outputs, inputs, upstream), expected, strict=True):
        assert ours.dtype == dtype
        assert_close(ours, theirs, TOLERANCES[dtype])


def test_the_packages_weight_gradient_is_not_rounded_to_16_bits(device):
    x, dy = random(device, (2, 8, 512), (2, 8, 512), dtype=torch.bfloat16)
    weight = torch.randn(8, 4, device=device, requires_grad=True)
    y = package.causal_conv1d_fn(x, weight, activation="silu")
    expected, _ = references.convolve(x.double(), weight.double(), None, None, "silu")
    assert_close(*(torch.autograd.grad(out, weight, dy)[0] for out in (y, expected)), 1e-3)


def test_varlen_states(device):
    x = torch.arange(1.0, 6, device=device)[:, None]
    offsets = torch.tensor([0, 4, 4, 5], device=device)
    for name in ("causal_conv1d_varlen_states", "causal_conv1d_varlen_states_ref"):
        states = getattr(causal_conv1d_varlen, name)(x, offsets, 3)
        assert states.tolist() == [[[2, 3, 4]], [[0, 0, 0]], [[0, 0, 5]]]
        states = getattr(causal_conv1d_varlen, name)(x.expand(5, 2), offsets.new_tensor([1, 3]), 3)
        assert states.tolist() == [[[0, 2, 3]] * 2] and states.stride(1) == 1


def test_the_packages_new_states_are_channel_last(device):
    x, weight, state = random(device, (2, 8, 5), (8, 4), (2, 8, 3))
    for initial in (None, state):
        assert package.causal_conv1d_fn(x, weight, None, None, initial, True)[1].stride() == (
            24,
            1,
            8,
        )


@both
def test_seq_idx_with_states(module, device):
    x, state = (
        torch.tensor([[v]], device=device, requires_grad=True) for v in ([4.0, 5, 6], [1.0, 2, 3])
    )
    weight, ids = torch.tensor(DIGITS, device=device), torch.tensor([[0, 0, 1]], device=device)
    y, final = module.causal_conv1d_fn(x, weight, None, ids, state, True, activation=None)
    assert (y.tolist(), final.tolist()) == ([[[1234, 2345, 6]]], [[[0, 0, 6]]])
    (y.sum() + final.sum()).backward()
    assert (x.grad.tolist(), state.grad.tolist()) == ([[[11, 1, 2]]], [[[1000, 1100, 110]]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_functions_without_autograd_have_its_bits(dtype, device):
    inputs = random(device, (2, 8, 9), (8, 4), (8,), (2, 8, 3), dtype=dtype)
    x, weight, bias, state = (t.requires_grad_() for t in inputs)
    expected = package.causal_conv1d_fn(x, weight, bias, None, state, True, activation="silu")
    dy, d_final = upstream = [torch.randn_like(y) for y in expected]
    final, dx = torch.empty_like(state), torch.empty_like(x)
    y = cpp_functions.causal_conv1d_fwd_function(x, weight, bias, None, state, final, True)
    assert_same_bits((y, final), expected)
    grads = cpp_functions.causal_conv1d_bwd_function(
        x, weight, bias, dy, None, state, d_final, dx, True, True
    )
    assert grads[0] is dx and not y.requires_grad
    assert_same_bits(grads, torch.autograd.grad(expected, inputs, upstream))
    carried = state.detach().clone()
    y = cpp_functions.causal_conv1d_update_function(x, carried, weight, bias, True, None, None)
    assert_same_bits((y, carried), expected)


@pytest.mark.parametrize("module", [causal_conv1d_interface, port])
def test_the_reference_functions_agree_with_the_kernels(module):
    x, weight, bias, state = random("cpu", (2, 8, 2), (8, 4), (8,), (2, 8, 5))
    options = {"initial_states": state[..., :3], "return_final_states": True}
    expected = module.causal_conv1d_fn(x, weight, bias, **options)
    torch.testing.assert_close(module.causal_conv1d_ref(x, weight, bias, **options), expected)
    for positions in (None, torch.tensor([4, 12])):
        ours, theirs = state.clone(), state.clone()
        assert_close(
            module.causal_conv1d_update_ref(x, theirs, weight, bias, cache_seqlens=positions),
            module.causal_conv1d_update(x, ours, weight, bias, cache_seqlens=positions),
        )
        assert_same_bits(ours, theirs)


@both
def test_signatures_are_real(module):
    def names(function):
        return " ".join(inspect.signature(function).parameters)

    assert names(module.causal_conv1d_fn) == (
        "x weight bias seq_idx initial_states return_final_states final_states_out activation"
    )
    assert names(module.causal_conv1d_update) == (
        "x conv_state weight bias activation cache_seqlens conv_state_indices"
    )


@pytest.mark.parametrize(
    "name, module", [("causal_conv1d", package), ("causal_conv1d_triton", port)]
)
def test_a_stand_in_answers_to_the_import_only_when_asked(name, module, uninstalled):
    before = importlib.util.find_spec("causal_conv1d")
    compat.install(name, replace=True)
    from causal_conv1d import causal_conv1d_fn
    from causal_conv1d.causal_conv1d_interface import causal_conv1d_update
    from causal_conv1d.causal_conv1d_varlen import causal_conv1d_varlen_states

    assert causal_conv1d_fn is module.causal_conv1d_fn
    assert causal_conv1d_update is module.causal_conv1d_update
    assert causal_conv1d_varlen_states is causal_conv1d_varlen.causal_conv1d_varlen_states
    compat.uninstall()
    assert importlib.util.find_spec("causal_conv1d") == before


def test_an_installed_package_is_not_shadowed_unasked(tmp_path, monkeypatch, uninstalled):
    (tmp_path / "fla.py").write_text("original = True")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "fla", raising=False)
    with pytest.raises(ImportError, match="replace=True"):
        compat.install("fla")
    assert importlib.import_module("fla").original
    compat.install("fla", replace=True)
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    assert chunk_gated_delta_rule is compat.fla.ops.chunk_gated_delta_rule
    compat.uninstall()
    assert sys.modules.pop("fla").original


# The shape of the originals: layers above kernels that need a GPU to load, or to run.
ORIGINALS = {
    "mamba_ssm/__init__.py": "from mamba_ssm.modules.mamba_simple import Mamba",
    "mamba_ssm/modules/mamba_simple.py": """
from mamba_ssm.ops.selective_scan_interface import selective_scan_fn
from mamba_ssm.ops.triton.layer_norm import Norm, layer_norm_fn
class Mamba: scan = selective_scan_fn""",
    "mamba_ssm/ops/__init__.py": "",
    "mamba_ssm/ops/selective_scan_interface.py": "import scan_cuda; selective_scan_ref = 0",
    "mamba_ssm/ops/triton/__init__.py": "",
    "mamba_ssm/ops/triton/layer_norm.py": "rms_norm_fn = None\nNorm = lambda: rms_norm_fn",
    "fla/__init__.py": "",
    "fla/ops/__init__.py": "from .gla import chunk_gla",
    "fla/ops/gla.py": "chunk_gla = 'original'",
    "fla/layers.py": "from fla.ops import chunk_gla, chunk_kda",
    "fla/modules/__init__.py": "",
    "fla/modules/conv/__init__.py": "from .causal_conv1d import causal_conv1d",
    "fla/modules/conv/triton/__init__.py": "from .ops import causal_conv1d_update",
}


@pytest.fixture
def originals(tmp_path, monkeypatch, uninstalled):
    for path, source in ORIGINALS.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    compat.install("mamba_ssm", replace=True)
    compat.install("fla", replace=True)


def test_the_originals_layers_import_and_get_the_stand_ins_kernels(originals):
    import fla.layers
    from mamba_ssm import Mamba

    assert Mamba.scan is compat.mamba_ssm.selective_scan_fn
    assert (fla.layers.chunk_gla, fla.layers.chunk_kda) == ("original", compat.fla.ops.chunk_kda)
    assert not hasattr(fla.ops, "absent")
    with pytest.raises(ImportError, match="scan_cuda"):
        from mamba_ssm.ops.selective_scan_interface import selective_scan_ref  # noqa: F401


def test_the_norms_and_gates_under_the_originals_layers(originals):
    from fla.modules.activations import swiglu_linear
    from fla.modules.fused_norm_gate import rms_norm_gated
    from mamba_ssm.modules.mamba_simple import Norm, layer_norm_fn

    x, residual, weight, bias = random("cpu", (3, 8), (3, 8), (8,), (8,))
    y, summed = Norm()(x.half(), weight, None, residual=residual, prenorm=True)
    assert (y.dtype, summed.dtype) == (torch.float16, torch.float32)
    assert_close(y, F.rms_norm(x + residual, (8,), weight, 1e-6), 5e-3)
    assert_same_bits(summed, x.half() + residual)
    assert_close(layer_norm_fn(x, weight, bias), F.layer_norm(x, (8,), weight, bias, 1e-6))
    expected = F.rms_norm(x, (8,), weight, 1e-6) * residual.sigmoid()
    assert_close(rms_norm_gated(x, residual, weight, None, "sigmoid"), expected)
    assert_close(swiglu_linear(x, residual, x, None), (F.silu(x) * residual) @ x.T)
    with pytest.raises(NotImplementedError, match="dropout_p"):
        layer_norm_fn(x, weight, bias, dropout_p=0.1)


def test_the_convolution_under_flas_layers(originals):
    from fla.modules.conv import causal_conv1d
    from fla.modules.conv.triton import causal_conv1d_update

    x, weight = torch.tensor([1.0, 2, 3]).view(1, 3, 1), torch.tensor(DIGITS)
    y, cache = causal_conv1d(x, weight, output_final_state=True)
    assert (y.flatten().tolist(), cache.tolist()) == ([1, 12, 123], [[[0, 1, 2, 3]]])
    y, same = causal_conv1d_update(x[:, :1] + 3, cache, weight=weight)
    assert (y.tolist(), cache.tolist()) == ([[[1234]]], [[[1, 2, 3, 4]]]) and same is cache


@pytest.mark.parametrize(
    "statement, needed",
    [
        ("from mamba_ssm import Mamba", "mamba-ssm"),
        ("from mamba_ssm.ops.selective_scan_interface import selective_scan_ref", "mamba-ssm"),
        ("from fla.layers import GatedDeltaNet", "flash-linear-attention"),
        ("from fla import modules", "flash-linear-attention"),
    ],
)
def test_without_the_original_the_error_says_what_to_install(statement, needed, uninstalled):
    package = statement.split()[1].partition(".")[0]
    if importlib.util.find_spec(package):
        pytest.skip("the original is installed")
    compat.install(package)
    with pytest.raises(ImportError, match=f"Install {needed} too"):
        exec(statement)
