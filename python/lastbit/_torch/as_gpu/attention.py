"""`scaled_dot_product_attention`: which order of `lastbit.attention` a call gets in each mode."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.backends import cuda
from torch.nn.attention import SDPBackend, sdpa_kernel

from lastbit import _functions as kernels
from lastbit._report import Mode
from lastbit._torch import hooks
from lastbit._torch.as_gpu.operands import require_float
from lastbit._torch.as_gpu.rehearsal import rehearse
from lastbit._torch.as_gpu.table import Note, Unknown, replaces

_OPERATOR = torch.ops.aten.scaled_dot_product_attention.default
# In the H100's order of preference: each backend's name, and whether `sdpa_kernel` allows it.
_BACKENDS = {
    SDPBackend.CUDNN_ATTENTION: ("cudnn", cuda.cudnn_sdp_enabled),
    SDPBackend.FLASH_ATTENTION: ("flash", cuda.flash_sdp_enabled),
    SDPBackend.EFFICIENT_ATTENTION: ("efficient", cuda.mem_efficient_sdp_enabled),
    SDPBackend.MATH: ("math", cuda.math_sdp_enabled),
}
_BY_NUMBER = {backend.value: backend for backend in _BACKENDS}
# What PyTorch holds until `sdpa_kernel` sets a priority, or until it meets an H100.
_UNSET_PRIORITY = [*_BACKENDS][1:] + [SDPBackend.CUDNN_ATTENTION]


def any_backend() -> contextlib.AbstractContextManager[Any]:
    """For running PyTorch's own attention, since `sdpa_kernel` may allow only a GPU's kernel."""
    return contextlib.nullcontext() if cuda.math_sdp_enabled() else sdpa_kernel([*_BACKENDS])


def without_causal_bias(note: Note, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The call's arguments by name, if its mask is one of `torch.nn.attention.bias`. Else none."""
    names = "query", "key", "value", "attn_mask", "dropout_p", "is_causal"
    named = dict(zip(names, args, strict=False)) | kwargs
    bias: Any = named.get("attn_mask")
    if type(bias).__name__ != "CausalBias" or named.get("is_causal"):
        return {}
    queries, keys = bias.seq_len_q, bias.seq_len_kv
    if queries == keys or bias.variant.name == "UPPER_LEFT":
        return named | {"attn_mask": None, "is_causal": True}
    note("causal_lower_right, for which the GPU has kernels of its own")
    mask = torch.ones(queries, keys, dtype=torch.bool, device=named["query"].device)
    return named | {"attn_mask": mask.tril_(keys - queries)}


def _on_two_tokens(operator: Any, *tensors: Any, **options: Any) -> Tensor:
    """Enough for PyTorch to check the call, and to show the order of its result's axes."""
    *operands, mask = tensors
    if mask is not None:
        mask = mask[(..., *[slice(2)] * min(mask.ndim, 2))]
    with any_backend():
        return operator(*[x[..., :2, :] for x in operands], mask, **options)


def _is_fusable(q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool) -> bool:
    """What all of the GPU's fused kernels ask of the operands' axes."""
    if not q.ndim == k.ndim == v.ndim == 4 or k.shape[:2] != v.shape[:2] or len(q) != len(k):
        return False
    has_rows = q.stride(3) == k.stride(3) == v.stride(3) == 1
    return has_rows and (enable_gqa or q.shape[1] == k.shape[1])


def _has_rows(mask: Tensor) -> bool:
    return mask.ndim > 1 and mask.stride(-1) == 1


def _allowed_backends() -> list[Any]:
    priority = [_BY_NUMBER[number] for number in hooks.attention_priority() if number in _BY_NUMBER]
    ranked = [_BACKENDS[b] for b in (_BACKENDS if priority == _UNSET_PRIORITY else priority)]
    struck = "cudnn" if torch.are_deterministic_algorithms_enabled() else None
    return [name for name, is_allowed in ranked if is_allowed() and name != struck]


def _gpus_choice(operands: tuple[Any, ...], is_causal: bool, enable_gqa: bool) -> tuple[Any, str]:
    """The backend and its kernel. Both are "math" if the call is not fused, and "" if it fails."""
    q, k, v, mask = operands
    is_fusable = _is_fusable(q, k, v, enable_gqa) and (mask is None or _has_rows(mask))
    suits_cudnn = mask is None or (mask.ndim != 3 and not mask.requires_grad)
    for name in _allowed_backends():
        if name == "math":
            return name, name
        if is_fusable and (suits_cudnn or name != "cudnn"):
            plan = kernels.attention_plan(q, k, v, mask, is_causal=is_causal, order=name)
            if plan is not None:
                return name, plan.kernel
    return "", ""


def _gpu_order(
    note: Note, operands: tuple[Any, ...], is_causal: bool, scale: float | None, enable_gqa: bool
) -> Any:
    """The option `order` under `as_gpu`."""
    q, _, v, mask = operands
    if mask is not None and mask.dtype not in (torch.bool, q.dtype):
        note("a mask in another dtype than the query's")
        return "portable"
    if scale is not None and not 2**-126 < scale < 2**127:
        note("a scale that is not a positive float32")
        return "portable"
    backend, kernel = _gpus_choice(operands, is_causal, enable_gqa)
    if note.mode is Mode.STOCK and not backend:
        allowed = ", ".join(_allowed_backends()) or "none"
        raise RuntimeError(
            "scaled_dot_product_attention: No available kernel: expected a call that fits one of "
            f"the allowed backends ({allowed}), got one that an H100 refuses"
        )
    if is_causal and not all(end.isfinite() for end in v.aminmax()):
        note("values that are not finite, which on the GPU reach earlier queries")
    if kernel == "math":
        note("a call that the GPU does not fuse")
    elif note.mode is Mode.STOCK:
        if kernel == "cudnn_long":
            note("cuDNN's kernel for one query and many keys, which does not repeat its own bits")
        return backend
    elif kernel != "cudnn_prefill":
        note("the stock GPU takes another kernel than cuDNN's prefill")
    elif mask is not None and mask.dtype == torch.bool:
        note("a boolean mask, which the stock GPU adds to the scores")
    widths = q.shape[-1], v.shape[-1]
    fits_cudnn = q.itemsize == 2 and all(0 < n <= 256 and n % 8 == 0 for n in widths)
    return "cudnn_prefill" if fits_cudnn and note.mode is Mode.FIXED else "portable"


def _with_shared_heads(key: Tensor, value: Tensor) -> list[Tensor]:
    heads = [x.shape[-3] if x.ndim > 2 else 1 for x in (key, value)]
    shared = math.lcm(*heads)
    return [
        x.repeat_interleave(shared // count, -3) if 1 < count < shared else x
        for x, count in zip((key, value), heads, strict=True)
    ]


def _in_any_shape(y: Tensor, operands: tuple[Any, ...], **options: Any) -> None:
    """The kernel takes one axis of sequences and one of heads, where PyTorch broadcasts any."""
    y = y[(None,) * (4 - y.ndim)]
    q, k, v, mask = operands
    k, v = _with_shared_heads(k, v)
    heads = max(x.shape[-3] if x.ndim > 2 else 1 for x in (k, v))
    q = q.expand(*y.shape[:-1], q.shape[-1])
    k, v = (x.expand(*y.shape[:-3], heads, *x.shape[-2:]) for x in (k, v))
    mask = None if mask is None else mask.expand(*y.shape[:-1], k.shape[-2])
    for i in itertools.product(*map(range, y.shape[:-4])):
        kernels.attention(q[i], k[i], v[i], None if mask is None else mask[i], out=y[i], **options)


@replaces("scaled_dot_product_attention", rehearsal=None)
def attention(
    note: Note,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    require_float(query.dtype)
    if dropout_p:
        raise Unknown("with dropout")
    operands, keys = (query, key, value, attn_mask), key.shape[-2]
    if value.shape[-2] != keys:
        got = f"expected {keys} tokens, got {value.shape[-2]}"
        raise RuntimeError(f"scaled_dot_product_attention: value: {got}")
    backends = cuda.flash_sdp_enabled(), cuda.math_sdp_enabled()
    flags = {"is_causal": is_causal, "enable_gqa": enable_gqa}
    [(small, strides, _)] = rehearse(_on_two_tokens, _OPERATOR, operands, flags, backends)
    axes = sorted(range(len(strides)), key=strides.__getitem__, reverse=True)
    shape = (*small[:-2], query.shape[-2], value.shape[-1])
    y = torch.empty_permuted(shape, axes, dtype=query.dtype, device=query.device)
    if y.numel() == 0 or keys == 0:
        return y.zero_()
    order: Any = "portable"
    if note.mode is not Mode.PORTABLE:
        order = _gpu_order(note, operands, is_causal, scale, enable_gqa)
    if query.shape[-1] == 0:
        scale = 1
    if _is_fusable(query, key, value, enable_gqa):
        return kernels.attention(*operands, is_causal=is_causal, scale=scale, order=order, out=y)
    _in_any_shape(y, operands, is_causal=is_causal, scale=scale, order=order)
    return y
