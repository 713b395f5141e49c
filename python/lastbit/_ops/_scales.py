"""What the scales of `matmul` mean, as their shapes show it."""

from typing import Any

from lastbit._arrays import constant, expanded, is_array
from lastbit._types import Scaling


def _as_matrix(scale: Any, model: Any) -> Any:
    """A number, or an array of one element, is the scale of a whole tensor."""
    if not is_array(scale):
        return constant(model, float(scale)).reshape(1, 1) if hasattr(scale, "__float__") else scale
    return scale.reshape(1, 1) if scale.ndim < 2 and tuple(scale.shape) in ((), (1,)) else scale


def _has_shape(scale: Any, shape: tuple[int, int]) -> bool:
    return is_array(scale) and tuple(scale.shape) == shape


def scale_matrices(a: Any, b: Any, a_scale: Any, b_scale: Any) -> tuple[Any, Any]:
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
