from typing import Any

from lastbit._arrays import common_shape, constant, expanded, is_array, output
from lastbit._ops import _forms
from lastbit._types import Array, Card, ProductOrder, Scaling

_MATMUL = _forms.Matmul()


def _with_one_batch(a: Any, b: Any) -> tuple[Any, Any]:
    if b.ndim == 2 or a.shape[:-2] == b.shape[:-2]:
        return a, b
    batch = common_shape("matmul", {"a": a.shape[:-2], "b": b.shape[:-2]})
    return expanded(a, (*batch, *a.shape[-2:])), expanded(b, (*batch, *b.shape[-2:]))


def _as_matrix(scale: Any, model: Any) -> Any:
    """A number, or an array of one element, is the scale of a whole tensor."""
    if not is_array(scale):
        return constant(model, float(scale)).reshape(1, 1) if hasattr(scale, "__float__") else scale
    return scale.reshape(1, 1) if scale.ndim < 2 and tuple(scale.shape) in ((), (1,)) else scale


def _has_shape(scale: Any, shape: tuple[int, int]) -> bool:
    return is_array(scale) and tuple(scale.shape) == shape


def _scale_matrices(a: Any, b: Any, a_scale: Any, b_scale: Any) -> tuple[Any, Any]:
    """Beside the other operand's scales by row, a number is the scale of each row."""
    left, right = _as_matrix(a_scale, a), _as_matrix(b_scale, a)
    rows, columns = (a.shape[-2], 1), (1, b.shape[-1])
    if left is not a_scale and _has_shape(b_scale, columns):
        return expanded(left, rows), right
    if right is not b_scale and _has_shape(a_scale, rows):
        return left, expanded(right, columns)
    return left, right


def scaling_of(b: Any, a_scale: Any, b_scale: Any) -> Scaling:
    """The first that the scales' shapes can mean. The library checks the rest of them."""
    if not (is_array(a_scale) and is_array(b_scale) and a_scale.ndim == b_scale.ndim == 2):
        return "tensor"
    if tuple(a_scale.shape) == tuple(b_scale.shape) == (1, 1):
        return "tensor"
    if b_scale.shape[1] != b.shape[-1]:
        return "block"
    return "row" if b_scale.shape[0] == 1 else "strip"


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
            a_scale, b_scale = _scale_matrices(a, b, a_scale, b_scale)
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
