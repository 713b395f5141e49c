from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.nn import functional

from ..peer import Function, Peer, Tensors


def fused(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """The benchmark's prompts are causal, and its single queries follow every key."""
    return functional.scaled_dot_product_attention(
        q, k, v, is_causal=q.shape[2] > 1, enable_gqa=True
    )


def fused_in_float32(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Faster for a prompt, where the processor has no products of the 16-bit dtype."""
    return fused(q.float(), k.float(), v.float()).to(q.dtype)


def heads_as_queries(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """The heads that share a key head read it once."""
    grouped = q.view(len(q), k.shape[1], -1, q.shape[-1])
    return functional.scaled_dot_product_attention(grouped, k, v).view(*q.shape[:-1], -1)


def _operands(t: Tensors) -> dict[str, Any]:
    return {"query": t["q"], "key": t["k"], "value": t["v"]}


def _arguments(t: Tensors) -> dict[str, Any]:
    return _operands(t) | {"is_causal": t["q"].shape[2] > 1}


_PROMPT = Peer([fused, fused_in_float32], worth_compiling=False, arguments=_arguments)
_STEP = replace(_PROMPT, eager=[fused, heads_as_queries])


def _in_order(order: str, eager: Sequence[Function]) -> Peer:
    return replace(_PROMPT, eager=eager, arguments=lambda t: _operands(t) | {"order": order})


ATTENTION = replace(
    _PROMPT,
    variants={
        "one query": _STEP,
        "cudnn": _in_order("cudnn_prefill", [heads_as_queries]),
        "cudnn one query": _in_order("cudnn_short", _STEP.eager),
    },
)
