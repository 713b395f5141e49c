"""Norms, gated MLPs and RoPE, which every modeling file writes out for itself.

There are hundreds of copies with small differences. So none is trusted by its name: each is run on
a small input beside lastbit's forms, and is replaced only by one that gives the same result.
"""

import copy
import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor

import lastbit
from lastbit._form import Form
from lastbit._ops.fused_rms_norm import FUSED_RMS_NORM
from lastbit._types import GateFunction, Math
from lastbit.transformers._setting import reason_to_leave

_PLAIN = (Tensor, nn.Parameter, FakeTensor)  # torch.export traces with the last.
_EPSILONS = ("variance_epsilon", "eps", "epsilon")
# The gate's, the value's and the output's projections, by the names that the forward may use.
_MLPS = {
    ("gate_proj", "up_proj", "down_proj"): {"act_fn"},
    ("w1", "w3", "w2"): {"F", "silu"},
}
_ROPE = Form("rope", axes=dict.fromkeys(("x", "y"), "BHTD"))


def _draw(*shape: int, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator, device="cpu", dtype=torch.float32).bfloat16()


def _attempt(function: Callable[..., Any], *args: Any) -> Any:
    """None if a stock function does not take these."""
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return function(*args)
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError):
        return None


def _agree(stock: Any, ours: Tensor) -> bool:
    """Another order of a sum moves a few roundings. Another formula moves many, or moves far."""
    if not isinstance(stock, Tensor) or (stock.shape, stock.dtype) != (ours.shape, ours.dtype):
        return False
    is_near = torch.allclose(stock.float(), ours.float(), rtol=0.02, atol=1e-3)
    return is_near and float((stock != ours).float().mean()) < 0.03


@dataclasses.dataclass(frozen=True)
class Norm:
    """A form of `fused_rms_norm`."""

    eps: str  # The layer's attribute.
    has_weight: bool
    promotes: bool  # Whether a wider weight widens the result.
    options: tuple[int, bool, bool, bool, GateFunction]
    name = "rms_norm"

    def run(self, math: Math, layer: Any, x: Tensor, gate: Tensor | None = None) -> Tensor | str:
        weight = layer.weight if self.has_weight else None
        if reason := reason_to_leave(x):
            return reason
        if type(x) not in _PLAIN or (weight is not None and type(weight) not in _PLAIN):
            return "on a subclass of Tensor"
        if gate is not None and gate.shape != x.shape:
            return "with a gate of another shape"
        y = None
        if weight is not None and weight.dtype != x.dtype:
            if reason := reason_to_leave(weight):
                return reason
            y = torch.empty_like(x, dtype=torch.float32) if self.promotes else None
        options = (getattr(layer, self.eps), *self.options, math)
        return FUSED_RMS_NORM.run((x, weight, None, gate), (y, False), options)[0]


def _norm_forms(layer: Any, width: int, is_gated: bool) -> Iterator[tuple[Any, ...]]:
    group_size = getattr(layer, "group_size", None)
    groups = width // group_size if group_size else getattr(layer, "n_groups", 1)
    gates = [(False, "silu"), (True, "silu"), (False, "sigmoid")] if is_gated else [(False, "silu")]
    for one_plus, rounds, gate in itertools.product((False, True), (False, True), gates):
        yield (groups, one_plus, rounds, *gate)


def _find_norm(layer: nn.Module, forward: Callable[..., Any]) -> Norm | None:
    eps = next((name for name in _EPSILONS if type(getattr(layer, name, None)) is float), None)
    weight = getattr(layer, "weight", None)
    parameters = [*inspect.signature(forward).parameters]
    if (
        eps is None
        or len(parameters) > 3
        or [*layer.children()]
        or (weight is not None and weight.ndim != 1)
    ):
        return None
    # Rows so small that `eps` shows, ordinary ones, and large ones.
    width = 64 if weight is None else len(weight)
    sizes = torch.tensor([getattr(layer, eps) ** 0.5, 1, 300], device="cpu")[:, None, None]
    x = (_draw(3, 1 + 512 // width, width, seed=0) * sizes).bfloat16()
    inputs = (x, 3 * _draw(*x.shape, seed=1))[: len(parameters) - 1]

    def twin(dtype: torch.dtype) -> nn.Module:
        other = copy.copy(layer)
        if weight is not None:
            vars(other)["weight"] = _draw(width, seed=2).to(dtype)
        return other

    narrow = twin(torch.bfloat16)
    stock, mixed = (_attempt(forward, one, *inputs) for one in (narrow, twin(torch.float32)))
    promotes = isinstance(mixed, Tensor) and mixed.dtype == torch.float32
    for options in _norm_forms(layer, width, len(inputs) == 2):
        for has_weight in (True, False) if weight is not None else (False,):
            norm = Norm(eps, has_weight, promotes, options)
            ours = _attempt(norm.run, "cuda_precise", narrow, *inputs)
            if isinstance(ours, Tensor) and _agree(stock, ours):
                return norm
    return None


@dataclasses.dataclass(frozen=True)
class Mlp:
    """down(function(gate(x)) * up(x))."""

    projections: tuple[str, ...]
    function: GateFunction
    name = "gated_mlp"

    def run(self, math: Math, layer: Any, x: Tensor) -> Tensor | str:
        if reason := reason_to_leave(x):
            return reason
        activation = getattr(layer, "act_fn", None)
        if getattr(activation, "_forward_hooks", None) or getattr(
            activation, "_forward_pre_hooks", None
        ):
            return "with hooks on its activation"
        gate, up, down = [getattr(layer, name) for name in self.projections]
        return down(lastbit.swiglu(gate(x), up(x), gate_function=self.function, math=math))


def _find_mlp(layer: nn.Module, forward: Callable[..., Any]) -> Mlp | None:
    used = set(forward.__code__.co_names)
    names = next((x for x, others in _MLPS.items() if used == {*x, *others}), None)
    if names is None or len(inspect.signature(forward).parameters) != 2:
        return None
    projections = (lambda x: 3 * x, lambda x: x.flip(-1), lambda x: x.roll(1, -1))
    twin = SimpleNamespace(**dict(zip(names, projections, strict=True)))
    twin.act_fn = getattr(getattr(layer, "act_fn", None), "forward", getattr(layer, "act_fn", None))
    # GELU's two forms differ by more than a rounding only in float32.
    x = _draw(4, 256, seed=0).float() * torch.tensor([0.1, 0.5, 1, 30], device="cpu")[:, None]
    stock = _attempt(forward, twin, x)
    functions: tuple[GateFunction, ...] = ("silu", "gelu", "gelu_tanh")
    for mlp in (Mlp(names, function) for function in functions if isinstance(stock, Tensor)):
        ours = mlp.run("cuda_precise", twin, x)
        if isinstance(ours, Tensor) and torch.allclose(stock, ours, rtol=1e-5, atol=1e-4):
            return mlp
    return None


def is_candidate(layer: nn.Module) -> bool:
    kind = type(layer)
    is_named_so = "RMSNorm" in kind.__name__ or kind.__name__.endswith("MLP")
    return is_named_so and kind.__module__.startswith("transformers") and "forward" in vars(kind)


def find_form(layer: nn.Module, forward: Callable[..., Any]) -> Norm | Mlp | None:
    """`forward` is the stock function of a layer that `is_candidate`."""
    return (_find_norm if "RMSNorm" in type(layer).__name__ else _find_mlp)(layer, forward)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return _ROPE.run((x, cos, sin, None), (None,), (False, True, True))[0]


def rope_kernel(stock: Callable[..., Any]) -> Callable[..., Any] | None:
    """A kernel for a modeling file's `apply_rotary_pos_emb`, if that is the usual one."""
    q, k = _draw(2, 2, 3, 8, seed=0), _draw(2, 1, 3, 8, seed=1)

    def serves(width: int) -> bool:
        cos, sin = _draw(2, 3, width, seed=2), _draw(2, 3, width, seed=3)
        turned = _attempt(stock, q, k, cos, sin)
        expected = [_rotate(x, cos, sin) for x in (q, k)]
        return isinstance(turned, tuple) and len(turned) == 2 and all(map(_agree, turned, expected))

    if not serves(8):
        return None
    turns_a_part = serves(4)

    def kernel(setting: Any, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor] | str:
        if len(args) != 4 or kwargs or any([x.dtype != args[0].dtype for x in args]):
            return "with further arguments, or several dtypes"
        q, k, cos, sin = args
        if (
            q.ndim != 4
            or k.ndim != 4
            or cos.ndim != 3
            or not cos.shape[1] == q.shape[2] == k.shape[2]
        ):
            return "in another layout"
        if not turns_a_part and cos.shape[2] != q.shape[3]:
            return "on a part of each head"
        return reason_to_leave(q) or (_rotate(q, cos, sin), _rotate(k, cos, sin))

    return kernel
