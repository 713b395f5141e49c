from typing import Any

from lastbit._arrays import common_shape, expanded, is_array, output
from lastbit._ops import _forms
from lastbit._types import Array, ProductOrder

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
) -> Array:
    """`(accumulator + a @ b) + bias`, for `a[..., M, K]` and `b[..., K, N]`. Batches broadcast.

    A linear layer is `matmul(x, weight.T, bias)`. The result has `dtype`, or that of `out`, of
    `accumulator` or of `a`.
    """
    if is_array(a) and is_array(b) and a.ndim > 1 and b.ndim > 1:
        a, b = _with_one_batch(a, b)
        out = output("matmul", a, (*a.shape[:-1], b.shape[-1]), dtype, out)
    return _MATMUL.call(a, b, bias=bias, accumulator=accumulator, y=out, order=order)[0]
