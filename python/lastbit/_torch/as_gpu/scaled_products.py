"""Products of 8-bit floats with scales: `_scaled_mm` and `F.scaled_mm`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lastbit._functions import matmul
from lastbit._ops._scales import scaling_of
from lastbit._report import Mode
from lastbit._torch.as_gpu.operands import FLOATS, FP8
from lastbit._torch.as_gpu.products import NEEDS_SETTING
from lastbit._torch.as_gpu.table import Note, Unknown, replaces

_BLOCK = 128
_WHOLE_TENSOR, _ROWS = 0, 1  # PyTorch's numbers for a `ScalingType`.


def _note_call(note: Note, a: Tensor, b: Tensor, scaling: str, dtype: torch.dtype) -> None:
    if len(b) % 16 or b.shape[1] % 16 or a.dtype == b.dtype == torch.float8_e5m2:
        note("sizes that are not multiples of 16, or two e5m2 operands, which the GPU refuses")
    elif dtype in FP8 and (dtype == torch.float8_e5m2 or scaling != "tensor"):
        note("an 8-bit result, other than e4m3 with one scale for each tensor")
    elif scaling in ("block", "strip") and (len(a) % 4 or b.shape[1] % _BLOCK or len(b) % 512):
        note("block scales, other than for multiples of 4 rows, 128 columns and 512 terms")
    elif scaling != "row" and len(b) > _BLOCK:
        note(f"a sum of over {_BLOCK} terms, {NEEDS_SETTING}")


@replaces("_scaled_mm", rehearsal=None)
def scaled_mm(
    note: Note,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    bias: Tensor | None = None,
    result_scale: Tensor | None = None,
    dtype: Any = None,
    use_fast_accum: bool = False,
) -> Tensor:
    dtype = dtype or a.dtype
    if a.dtype not in FP8 or b.dtype not in FP8 or dtype not in FLOATS + FP8:
        raise Unknown(f"from {a.dtype} and {b.dtype} to {dtype}")
    if a_scale.dtype != torch.float32 or b_scale.dtype != torch.float32:
        raise Unknown("with scales that are not float32")
    if result_scale is not None and dtype in FP8:
        raise Unknown("with a scale_result")
    if a.ndim != 2 or b.ndim != 2:
        got = f"{[*a.shape]} and {[*b.shape]}"
        raise RuntimeError(f"_scaled_mm: expected two matrices, got {got}")
    scaling = scaling_of(b, a_scale, b_scale)
    if use_fast_accum and scaling in ("block", "strip"):
        raise RuntimeError("_scaled_mm: use_fast_accum: expected False with block scales, got True")
    _note_call(note, a, b, scaling, dtype)
    is_portable = note.mode is Mode.PORTABLE
    return matmul(
        *(a, b, None if bias is None else bias.reshape(-1)),
        order="portable" if is_portable else None,
        dtype=dtype,
        a_scale=a_scale,
        b_scale=b_scale,
        scaling=scaling,
        promote=0 if use_fast_accum or is_portable else _BLOCK,
    )


@replaces("_scaled_mm_v2", rehearsal=None)
def scaled_mm_with_recipes(
    note: Note,
    a: Tensor,
    b: Tensor,
    a_scales: Sequence[Tensor],
    a_recipes: Sequence[int],
    a_swizzles: Sequence[int],
    b_scales: Sequence[Tensor],
    b_recipes: Sequence[int],
    b_swizzles: Sequence[int],
    bias: Tensor | None,
    dtype: Any,
    contraction: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Tensor:
    is_plain = not (contraction or any(a_swizzles) or any(b_swizzles))
    if not is_plain or a_recipes != b_recipes or [*a_recipes] not in ([_WHOLE_TENSOR], [_ROWS]):
        raise Unknown("with scales other than one for each tensor or each row")
    return scaled_mm(note, a, b, a_scales[0], b_scales[0], bias, None, dtype, use_fast_accum)
