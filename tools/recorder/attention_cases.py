"""Calls of fused attention, each described by a line of JSON, as in `order_cases`.

`stock` makes the call with PyTorch or Triton, and `ours` with `lastbit.attention`. Both return the
output and, if the case has one, the logsumexp.
"""

import contextlib
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from tools.recorder.draws import bell
from tools.recorder.order_cases import Case, Inputs
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

BACKENDS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}
#: With "repeats", longer tensors repeat, so that they are quick to make.
_MOST_VALUES = 100_003


def _drawn(case: Case, part: str, shape: Sequence[int]) -> Tensor:
    name, count = f"{case['name']} {part}", math.prod(shape)
    if not case.get("repeats") or count <= _MOST_VALUES:
        return bell(name, *shape)
    return bell(name, _MOST_VALUES).repeat(count // _MOST_VALUES + 1)[:count].view(*shape)


def _mask(case: Case) -> Tensor | None:
    b, h, _, m, n = case["sizes"][:5]
    if case.get("mask") == "random":
        return _drawn(case, "mask", (b, 1, m, n)) > -0.25
    if case.get("mask") == "added":
        return (_drawn(case, "mask", (b, h, m, n)) * 3).to(getattr(torch, case["dtype"]))
    if case.get("mask") == "padding":
        keys, padding = torch.arange(n), torch.arange(b) * n // (b + 1)
        return (keys <= torch.arange(n - m, n)[:, None]) & (keys >= padding.view(b, 1, 1, 1))
    return None


def inputs_of(case: Case) -> Inputs:
    """`gain` scales the queries and `value_gain` the values. `special` replaces a query's first."""
    b, h, g, m, n, d, e = case["sizes"]
    q = _drawn(case, "q", (b, h, m, d)) * case["gain"]
    k = _drawn(case, "k", (b, g, n, d))
    v = _drawn(case, "v", (b, g, n, e)) * case.get("value_gain", 1)
    if "special" in case:
        q[0, 0, -1, 0] = float(case["special"])
    return [*(x.to(getattr(torch, case["dtype"])) for x in (q, k, v)), _mask(case)]


def _stock_logsumexp(backend: str, case: Case, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    options = {"is_causal": case["causal"], "scale": case.get("scale")}
    if backend == "flash":
        found = torch.ops.aten._scaled_dot_product_flash_attention(q, k, v, **options)
    else:
        operator = getattr(torch.ops.aten, f"_scaled_dot_product_{backend}_attention")
        found = operator(q, k, v, None, True, **options)
    logsumexp: Tensor = found[1].flatten(2)[..., : q.shape[2]]
    return logsumexp


def stock(case: Case, inputs: Inputs) -> list[Tensor]:
    q, k, v, mask = inputs
    order, scale = case["order"], case.get("scale")
    if order == "triton":
        from tools.recorder import triton_attention

        return [triton_attention.attention(q, k, v, case["causal"], scale, case["tile"])]
    with sdpa_kernel(BACKENDS[order]) if order in BACKENDS else contextlib.nullcontext():
        y = F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=case["causal"], scale=scale, enable_gqa=True
        )
    return [y, _stock_logsumexp(order, case, q, k, v)] if case.get("logsumexp") else [y]


def ours(case: Case, inputs: Inputs) -> list[Tensor]:
    import lastbit  # The machine that records may lack it.

    y, logsumexp = lastbit.attention_with_logsumexp(
        *inputs,
        is_causal=case["causal"],
        scale=case.get("scale"),
        order=case["order"],
        block=case["tile"][1] if "tile" in case else None,
    )
    return [y, logsumexp] if case.get("logsumexp") else [y]
