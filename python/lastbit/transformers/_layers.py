"""Norms, gated MLPs and RoPE, which every modeling file writes out for itself.

There are hundreds of copies with small differences. So none is trusted by its name: each is run on
a small input beside lastbit's forms, and is replaced only by one that gives the same result.
"""

import copy
import dataclasses
import inspect
import itertools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lastbit._ops import _forms
from lastbit._ops.fused_rms_norm import FUSED_RMS_NORM
from lastbit._ops.swiglu import swiglu
from lastbit._torch.hooks import FakeTensor, has_hooks
from lastbit._types import GateFunction, Math
from lastbit.transformers import _sources
from lastbit.transformers._setting import reason_to_leave
from lastbit.transformers._trials import attempt, draw

_PLAIN = (Tensor, nn.Parameter, FakeTensor)  # torch.export traces with the last.
EPSILONS = ("variance_epsilon", "eps", "epsilon")
# The gate's, the value's and the output's projections, by the names that the forward may use.
MLPS = {
    ("gate_proj", "up_proj", "down_proj"): {"act_fn"},
    ("w1", "w3", "w2"): {"F", "silu"},
}
_ROPE = _forms.Rope(dict.fromkeys(("x", "y"), "BHTD"))


def _draw(*shape: int, seed: int) -> Tensor:
    return draw(*shape, seed=seed).bfloat16()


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
    one_plus_weight: bool
    round_before_weight: bool
    gate_first: bool
    gate_function: GateFunction
    name = "rms_norm"

    def run(self, math: Math, layer: Any, x: Tensor, gate: Tensor | None = None) -> Tensor | str:
        weight, eps = layer.weight if self.has_weight else None, getattr(layer, self.eps)
        if reason := reason_to_leave(x):
            return reason
        if type(x) not in _PLAIN or (self.has_weight and type(weight) not in _PLAIN):
            return "on a subclass of Tensor"
        if gate is not None and (gate.shape != x.shape or reason_to_leave(gate)):
            return "with a gate of another shape or dtype"
        if not isinstance(eps, float) or (weight is not None and weight.shape != x.shape[-1:]):
            return "with another kind of eps or weight"
        y = None
        if weight is not None and weight.dtype != x.dtype:
            if reason := reason_to_leave(weight):
                return reason
            y = torch.empty_like(x, dtype=torch.float32) if self.promotes else None
        size = layer.__dict__.get("group_size")
        groups = x.shape[-1] // size if size else layer.__dict__.get("n_groups", 1)
        return FUSED_RMS_NORM.call(
            x,
            weight=weight,
            gate=gate,
            y=y,
            eps=eps,
            groups=groups,
            one_plus_weight=self.one_plus_weight,
            round_before_weight=self.round_before_weight,
            gate_first=self.gate_first,
            gate_function=self.gate_function,
            math=math,
        )[0]


def find_norm(layer: nn.Module, forward: Callable[..., Any]) -> Norm | None:
    eps = next((name for name in EPSILONS if type(getattr(layer, name, None)) is float), None)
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
    width = 2 * (vars(layer).get("group_size") or 0) or 64 if weight is None else len(weight)
    sizes = torch.tensor([getattr(layer, eps) ** 0.5, 1, 300], device="cpu")[:, None, None]
    x = (_draw(3, 1 + 512 // width, width, seed=0) * sizes).bfloat16()
    inputs = (x, 3 * _draw(*x.shape, seed=1))[: len(parameters) - 1]

    def twin(dtype: torch.dtype) -> nn.Module:
        other = copy.copy(layer)
        if weight is not None:
            vars(other)["weight"] = _draw(width, seed=2).to(dtype)
        return other

    narrow = twin(torch.bfloat16)
    stock, mixed = (attempt(forward, one, *inputs) for one in (narrow, twin(torch.float32)))
    promotes = isinstance(mixed, Tensor) and mixed.dtype == torch.float32
    gates: list[tuple[bool, GateFunction]] = [(False, "silu")]
    gates += [(True, "silu"), (False, "sigmoid")] if len(inputs) == 2 else []
    weights = (True, False) if weight is not None else (False,)
    choices = itertools.product((False, True), (False, True), gates, weights)
    for one_plus, rounds, (gate_first, function), has_weight in choices:
        norm = Norm(eps, has_weight, promotes, one_plus, rounds, gate_first, function)
        ours = attempt(norm.run, "cuda_precise", narrow, *inputs)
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
        if isinstance(activation, nn.Module) and has_hooks(activation):
            return "with hooks on its activation"
        gate, up, down = [getattr(layer, name) for name in self.projections]
        gate, up = gate(x), up(x)  # An adapter around a projection may give anything.
        if (
            type(gate) not in _PLAIN
            or (gate.shape, gate.dtype) != (up.shape, up.dtype)
            or reason_to_leave(gate)
        ):
            return down((F.silu if self.projections[0] == "w1" else layer.act_fn)(gate) * up)
        return down(swiglu(gate, up, gate_function=self.function, math=math))


def find_mlp(layer: nn.Module, forward: Callable[..., Any]) -> Mlp | None:
    used = set(forward.__code__.co_names)
    names = next((x for x, others in MLPS.items() if used == {*x, *others}), None)
    if names is None or len(inspect.signature(forward).parameters) != 2:
        return None
    projections = (lambda x: 3 * x, lambda x: x.flip(-1), lambda x: x.roll(1, -1))
    twin = SimpleNamespace(**dict(zip(names, projections, strict=True)))
    activation = getattr(layer, "act_fn", None)
    twin.act_fn = getattr(activation, "forward", activation)
    if isinstance(activation, nn.Module) and [*activation.parameters(), *activation.children()]:
        return None
    if activation is not None and not _sources.is_stock(
        getattr(twin.act_fn, "__func__", twin.act_fn)
    ):
        return None
    # GELU's two forms differ by more than a rounding only in float32.
    x = _draw(4, 256, seed=0).float() * torch.tensor([0.1, 0.5, 1, 30], device="cpu")[:, None]
    stock = attempt(forward, twin, x)
    functions: tuple[GateFunction, ...] = ("silu", "gelu", "gelu_tanh")
    for mlp in (Mlp(names, function) for function in functions if isinstance(stock, Tensor)):
        ours = mlp.run("cuda_precise", twin, x)
        if isinstance(ours, Tensor) and torch.allclose(stock, ours, rtol=1e-5, atol=1e-4):
            return mlp
    return None


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return _ROPE.call(x, cos, sin, full_width=True, round_products=True)[0]


def rope_kernel(stock: Callable[..., Any]) -> Callable[..., Any] | None:
    """A kernel for a modeling file's `apply_rotary_pos_emb`, if that is the usual one."""
    q, k = _draw(2, 2, 3, 8, seed=0), _draw(2, 1, 3, 8, seed=1)

    def serves(width: int) -> bool:
        cos, sin = _draw(2, 3, width, seed=2), _draw(2, 3, width, seed=3)
        turned = attempt(stock, q, k, cos, sin)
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
