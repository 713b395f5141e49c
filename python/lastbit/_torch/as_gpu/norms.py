"""Softmax and the norms."""

import functools
import importlib.util
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lastbit import _functions as kernels
from lastbit._report import Mode
from lastbit._torch.as_gpu import long_sums
from lastbit._torch.as_gpu.operands import apply, axis_of, by_rows, cast, is_aligned, require_float
from lastbit._torch.as_gpu.origins import WIDENED
from lastbit._torch.as_gpu.table import Note, Unknown, replaces

# Beyond any vocabulary. In a longer row, the kernel's 32 accumulators would lose terms.
_LONGEST_SOFTMAX = 1 << 19
# So many exponentials, which are at most 1, fit 64 bits as multiples of its reciprocal.
_UNITS = 2.0**42


def _softmax_of_rows(mode: Mode, log: bool, dtype: torch.dtype, x: Tensor) -> Tensor:
    is_short = x.shape[-1] <= _LONGEST_SOFTMAX
    if x.numel() == 0 or (is_short and mode is not Mode.PORTABLE):
        return (kernels.log_softmax if log else kernels.softmax)(x, dtype=dtype)
    largest = x.amax(-1, keepdim=True).float()
    distance = x - largest
    terms = apply("exp_precise", distance)
    if is_short:
        # A sum of integers has no order, so eager attention's masked keys may lie anywhere.
        total = (terms * _UNITS).long().sum(-1, keepdim=True).float().mul_(1 / _UNITS)
        total += largest - largest  # NaN if a term is.
    else:
        total = long_sums.of_rows(terms.reshape(-1, x.shape[-1])).view(*x.shape[:-1], 1)
    return (distance - apply("log_precise", total) if log else terms.div_(total)).to(dtype)


def _stock_softmax(log: bool, dtype: torch.dtype, x: Tensor, axis: int) -> Tensor:
    origin = WIDENED.origin_of(x)
    rows = (x if origin is None else origin).reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
    kernel = kernels.log_softmax if log else kernels.softmax
    return kernel(rows, dtype=dtype, axis=1, order="stock").view(x.shape)


def _softmax(log: bool, note: Note, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    require_float(x.dtype)
    axis, dtype = axis_of(x, dim), torch.float32 if half_to_float else x.dtype
    if note.mode is Mode.STOCK and x.ndim and x.numel():
        return _stock_softmax(log, dtype, x, axis)
    kernel = functools.partial(_softmax_of_rows, note.mode, log, dtype)
    if axis < x.ndim - 1:
        note("an axis other than the last")
        return by_rows(kernel, x.movedim(axis, -1)).movedim(-1, axis).contiguous()
    if x.ndim and x.shape[-1] > 2048:
        note("rows longer than 2048")
    elif x.ndim and x.shape[-1] > 1024 and (half_to_float or x in WIDENED):
        note("float16 with dtype=float32, in rows longer than 1024")
    return by_rows(kernel, x).contiguous()


replaces("_softmax", rehearsal=None)(functools.partial(_softmax, False))
replaces("_log_softmax", rehearsal=None)(functools.partial(_softmax, True))


def _converting(log: bool, note: Note, x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """Autograd takes these apart, except in their `out=` forms."""
    widens = x.dtype == torch.float16 and dtype == torch.float32
    return _softmax(log, note, x if widens else cast(x, dtype or x.dtype), dim, widens)


replaces("softmax.int")(functools.partial(_converting, False))
replaces("log_softmax.int")(functools.partial(_converting, True))


def _as_rows(
    note: Note,
    name: str,
    x: Tensor,
    shape: Sequence[int],
    eps: float | None,
    **parameters: Tensor | None,
) -> list[Any]:
    """`x` with two axes, and the parameters with one."""
    require_float(x.dtype)
    if eps is not None and not eps >= 0:
        raise Unknown("with a negative eps")
    if not shape or tuple(x.shape[-len(shape) :]) != tuple(shape):
        expected = f"expected the last axes of {[*x.shape]}"
        raise RuntimeError(f"{name}: normalized_shape: {expected}, got {[*shape]}")
    width = math.prod(shape)
    if width % 4:
        note("rows that are not whole groups of 4")
    elif width > 1 << 24:
        note("rows longer than 2^24")
    elif not all(t is None or is_aligned(t, 4 * t.itemsize) for t in (x, *parameters.values())):
        note("a tensor that starts inside a group of 4")
    flat: list[Any] = [x.reshape(math.prod(x.shape[: -len(shape)]), width)]
    for argument, tensor in parameters.items():
        if tensor is not None and tuple(tensor.shape) != tuple(shape):
            raise RuntimeError(
                f"{name}: {argument}: expected shape {[*shape]}, got {[*tensor.shape]}"
            )
        if tensor is not None and require_float(tensor.dtype) != x.dtype:
            note("parameters in another dtype")
        flat.append(None if tensor is None else tensor.reshape(width))
    return flat


@replaces("native_layer_norm")
def layer_norm(
    note: Note,
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    rows, weight, bias = _as_rows(note, "layer_norm", x, shape, eps, weight=weight, bias=bias)
    if weight is None and bias is not None:
        note("a bias without a weight")
        weight = torch.ones_like(bias)
    y, mean, rstd = kernels.layer_norm_with_statistics(rows, weight, bias, eps)
    # Each device's backward kernel expects the statistics in a dtype of its own.
    dtype = (x if weight is None else weight).dtype if x.is_cpu else torch.float32
    kept = (*x.shape[: -len(shape)], *[1] * len(shape))
    return y.view(x.shape), mean.to(dtype).view(kept), rstd.to(dtype).view(kept)


@functools.cache
def _has_other_rms_norm() -> bool:
    """Later versions of PyTorch take a kernel in NVIDIA's CuTe language, if that is installed."""
    return torch.__version__ >= "2.12" and importlib.util.find_spec("cutlass") is not None


@replaces("rms_norm")
def rms_norm(
    note: Note,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    rows, weight = _as_rows(note, "rms_norm", input, normalized_shape, eps, weight=weight)
    if _has_other_rms_norm():
        note("this PyTorch may take a CuTeDSL kernel, which sums in another order")
    return kernels.rms_norm(rows, weight, eps).view(input.shape)
