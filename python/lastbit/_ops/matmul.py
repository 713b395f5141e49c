from typing import Any

from lastbit._arrays import common_shape, expanded, is_array, output
from lastbit._ops import _forms
from lastbit._ops._scales import scale_matrices, scaling_of
from lastbit._types import Array, Card, ProductOrder, Scaling

_MATMUL = _forms.Matmul()


def _with_one_batch(a: Any, b: Any) -> tuple[Any, Any]:
    if b.ndim == 2 or a.shape[:-2] == b.shape[:-2]:
        return a, b
    batch = common_shape("matmul", {"a": a.shape[:-2], "b": b.shape[:-2]})
    return expanded(a, (*batch, *a.shape[-2:])), expanded(b, (*batch, *b.shape[-2:]))


def matmul(
    a: Array,
    b: Array,
    bias: Array | None = None,
    *,
    accumulator: Array | None = None,
    order: ProductOrder | None = None,
    dtype: Any = None,
    out: Array | None = None,
    card: Card | None = None,
    a_scale: Array | float | None = None,
    b_scale: Array | float | None = None,
    scaling: Scaling | None = None,
    promote: int = 0,
    widen: bool = False,
) -> Array:
    """`(accumulator + a @ b) + bias`, for `a[..., M, K]` and `b[..., K, N]`. Batches broadcast.

    A linear layer is `matmul(x, weight.T, bias)`. The result has `dtype`, or that of `out`, of
    `accumulator` or of `a`; for 8-bit operands, float32. `card` chooses the tensor core. The scales
    are float32 matrices or numbers, and their shapes give `scaling` unless it is set.
    PyTorch's fp8 product has `promote=128`, or 0 with `use_fast_accum`.
    """
    if is_array(a) and is_array(b) and a.ndim > 1 and b.ndim > 1:
        a, b = _with_one_batch(a, b)
        out = output("matmul", a, (*a.shape[:-1], b.shape[-1]), dtype, out)
        if a_scale is not None or b_scale is not None:
            a_scale, b_scale = scale_matrices(a, b, a_scale, b_scale)
            scaling = scaling or scaling_of(b, a_scale, b_scale)
    return _MATMUL.call(
        a,
        b,
        bias=bias,
        accumulator=accumulator,
        a_scale=a_scale,
        b_scale=b_scale,
        y=out,
        order=order,
        card=card,
        scaling=scaling,
        promote=promote or None,
        widen=widen or None,
    )[0]
