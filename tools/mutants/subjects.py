"""For each kernel: its cases, how it is launched, and its formula in PyTorch."""

import dataclasses
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch.nn import functional

from lastbit import testing

#: A case's tensors and options, by their names.
Arguments = SimpleNamespace
Outputs = list[torch.Tensor]
_EPS = 1e-5
_BLOCK = 64


def spacious(tensor: torch.Tensor, device: Any) -> torch.Tensor:
    """A copy with ones behind it, since a mutant may read or write a little past the end."""
    memory = torch.ones(2 * tensor.numel() + 4096, dtype=tensor.dtype, device=device)
    return memory[: tensor.numel()].view(tensor.shape).copy_(tensor)


def _blank(like: torch.Tensor) -> torch.Tensor:
    return spacious(torch.zeros_like(like), like.device)


def _blocks(length: int) -> int:
    return -(-length // _BLOCK)


def _layer_norm(kernel: Any, a: Arguments) -> Outputs:
    y, (rows, width) = _blank(a.x), a.x.shape
    kernel[(rows,)](a.x, a.weight, a.bias, y, width, a.eps, 1 << (width - 1).bit_length())
    return [y]


def _softmax(kernel: Any, a: Arguments) -> Outputs:
    y = _blank(a.x)
    kernel[(len(y),)](a.x, y, y.shape[1], 256)
    return [y]


def _matmul(kernel: Any, a: Arguments) -> Outputs:
    (height, depth), width = a.a.shape[-2:], a.b.shape[-1]
    y = _blank(a.a.new_empty(*a.a.shape[:-1], width))
    kernel[_blocks(height), _blocks(width)](a.a, a.b, a.bias, y, height, depth, width, _BLOCK)
    return [y]


def _attention(kernel: Any, a: Arguments) -> Outputs:
    y, (_, heads, queries, depth), (_, key_heads, keys, _) = _blank(a.q), a.q.shape, a.k.shape
    sizes = queries, keys, heads // key_heads
    kernel[_blocks(queries), heads](
        a.q, a.k, a.v, y, *sizes, a.offset, float(a.scale), depth, _BLOCK
    )
    return [y]


def _attention_formula(a: Arguments) -> Outputs:
    seen = torch.ones(a.q.shape[2], a.k.shape[2], dtype=torch.bool).tril(a.offset)
    attend = functional.scaled_dot_product_attention
    return [attend(a.q, a.k, a.v, seen, scale=a.scale, enable_gqa=True)]


def _delta_rule(kernel: Any, a: Arguments) -> Outputs:
    y, state, (_, tokens, heads, depth) = _blank(a.v), _blank(a.initial_state), a.q.shape
    tensors = a.q, a.k, a.v, a.g, a.beta, a.initial_state, y, state
    kernel[(heads,)](*tensors, tokens, heads, depth**-0.5, depth, _BLOCK)
    return [y, state]


def _delta_rule_formula(a: Arguments) -> Outputs:
    state, ys = a.initial_state, []
    for q, k, v, g, beta in zip(*(x.unbind(1) for x in (a.q, a.k, a.v, a.g, a.beta)), strict=True):
        state = state * g.exp()[..., None, None]
        update = beta[..., None] * (v - (k[..., None] * state).sum(-2))
        state = state + k[..., None] * update[..., None, :]
        ys.append((q[..., None] * state).sum(-2) * q.shape[-1] ** -0.5)
    return [torch.stack(ys, 1), state]


@dataclasses.dataclass(frozen=True)
class Subject:
    launch: Callable[[Any, Arguments], Outputs]
    formula: Callable[[Arguments], Outputs]
    #: Arguments of `testing.generate`. All cases have one shape, so that a mutant compiles once.
    common: dict[str, Any]
    variations: list[dict[str, Any]]
    #: Whether the kernel's products take operands that it has rounded to the inputs' dtype.
    rounds: bool = False

    def cases(self, op: str, dtype: str, seed: int) -> list[testing.Case]:
        settings: Any = dict(self.common, dtype=dtype, seed=seed, framework="torch")
        return [testing.generate(op, **(settings | own)) for own in self.variations]


def _values(*kinds: str) -> list[dict[str, Any]]:
    return [{"values": kind} for kind in kinds]


SUBJECTS = {
    "layer_norm": Subject(
        _layer_norm,
        lambda a: [functional.layer_norm(a.x, a.x.shape[1:], a.weight, a.bias, a.eps)],
        {"shape": "8,768", "extras": "weight,bias", "eps": _EPS},
        _values("normal", "small", "shifted", "outliers"),
    ),
    "softmax": Subject(
        _softmax,
        lambda a: [a.x.softmax(-1)],
        {"shape": "8,1000"},
        _values("normal", "shifted", "outliers"),
    ),
    "matmul": Subject(
        _matmul,
        lambda a: [a.a @ a.b + a.bias],
        {"shape": "70,1000,40", "extras": "bias"},
        _values("normal", "outliers"),
    ),
    "attention": Subject(
        _attention,
        _attention_formula,
        {"shape": "1,2,70,150,64,1", "causal": True, "offset": 80, "scale": 0.125},
        [{}, {"scale": 2.5}, {"values": "outliers"}],
        rounds=True,
    ),
    "gated_delta_rule": Subject(
        _delta_rule,
        _delta_rule_formula,
        {"shape": "1,150,1,32", "extras": "initial_state"},
        _values("normal", "slow", "outliers"),
        rounds=True,
    ),
}
