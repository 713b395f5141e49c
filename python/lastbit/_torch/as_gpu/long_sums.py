"""Sums too long for a kernel's few accumulators, which would stop growing.

A GPU spreads such a sum over thousands of threads. Here it is cut into parts of one length, whose
sums are summed likewise. The limits lie beyond every range in which the GPU's order is known.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lastbit._functions import cumsum, matmul, row_sum
from lastbit._report import Mode

LONGEST_ROW = 1 << 17
LONGEST_COLUMN = 1 << 12
_ROW_PART, _COLUMN_PART, _PRODUCT_PART, _SCAN_PART = 4096, 128, 256, 32
_PARTIAL_SUMS_AT_ONCE = 1 << 20


def _in_parts(add: Callable[[Tensor], Tensor], x: Tensor, part: int) -> Tensor:
    """Along axis 1. `add` sums one part of each of the leading axes."""
    while x.shape[1] > part:
        parts, rest = divmod(x.shape[1], part)
        sums = add(x[:, : parts * part].unflatten(1, (parts, part)))
        x = torch.cat([sums, add(x[:, None, -rest:])], 1) if rest else sums
    return add(x)


def of_rows(rows: Tensor) -> Tensor:
    """In float32, along the second of two axes."""
    return _in_parts(lambda x: row_sum(x, dtype=torch.float32), rows, _ROW_PART)


def _of_short_columns(x: Tensor) -> Tensor:
    """Along the last axis but one: element i joins accumulator i mod 4."""
    *outer, length, inner = x.shape
    rounds, rest = divmod(length, 4)
    whole = x[..., : 4 * rounds, :].reshape(*outer, rounds, 4 * inner)
    sums = matmul(x.new_ones(1, rounds), whole, order="portable", dtype=torch.float32)
    sums = sums.view(*outer, 4, inner)
    sums[..., :rest, :] += x[..., 4 * rounds :, :]
    return sums[..., 0, :] + sums[..., 1, :] + sums[..., 2, :] + sums[..., 3, :]


def of_columns(x: Tensor) -> Tensor:
    """In float32, along the middle one of three axes, of any length."""
    part = LONGEST_COLUMN if x.shape[1] <= LONGEST_COLUMN else _COLUMN_PART
    return _in_parts(_of_short_columns, x, part)


def running(rows: Tensor) -> Tensor:
    """`cumsum` in float32, along the second of two axes."""
    length = rows.shape[1]
    if length <= _SCAN_PART:
        return cumsum(rows.float())
    sums = cumsum(F.pad(rows.float(), (0, -length % _SCAN_PART)).unflatten(1, (-1, _SCAN_PART)))
    sums[:, 1:] += running(sums[:, :-1, -1])[..., None]
    return sums.flatten(1)[:, :length]


def is_long_product(mode: Mode, a: Tensor, b: Tensor) -> bool:
    """The number of rows has no say, so that the batch changes no bit."""
    if a.dtype != torch.float32:
        return a.shape[-1] > 1 << 16 and mode is not Mode.STOCK
    return a.shape[-1] > (1 << 12 if b.shape[-1] == 1 else 1 << 15)


def _of_products(a: Tensor, b: Tensor, order: Any) -> Tensor:
    """`a @ b` in float32, for up to five axes. Neighbouring parts are added pair by pair."""
    parts, rest = divmod(a.shape[-1], _PRODUCT_PART)
    if parts + bool(rest) == 1:
        return matmul(a, b, order=order, dtype=torch.float32)
    results = a.shape[:-1].numel() * b.shape[-1]
    if rest or parts & (parts - 1) or parts * results > _PARTIAL_SUMS_AT_ONCE:
        cut = _PRODUCT_PART << (parts + bool(rest) - 1).bit_length() - 1
        first = _of_products(a[..., :cut], b[..., :cut, :], order)
        return first.add_(_of_products(a[..., cut:], b[..., cut:, :], order))
    a, b = a.unflatten(-1, (parts, -1)).transpose(-2, -3), b.unflatten(-2, (parts, _PRODUCT_PART))
    sums = matmul(a, b, order=order, dtype=torch.float32)
    while sums.shape[-3] > 1:
        sums = sums[..., ::2, :, :] + sums[..., 1::2, :, :]
    return sums.squeeze(-3)


def product(
    mode: Mode, a: Tensor, b: Tensor, bias: Tensor | None = None, dtype: Any = None
) -> Tensor:
    """`lastbit.matmul` in the mode's order, and in parts if the sum is long."""
    order: Any = "portable" if mode is Mode.PORTABLE else None
    if not is_long_product(mode, a, b) or a.shape[-1] != b.shape[-2] or a.numel() == 0:
        return matmul(a, b, bias, order=order, dtype=dtype)
    sums = _of_products(a, b, order)
    return (sums if bias is None else sums + bias).to(dtype or a.dtype)
