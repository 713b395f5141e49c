import math
from collections.abc import Sequence
from typing import Any

from lastbit import _reductions
from lastbit._arrays import axis_of, is_array, offset_of, output, permuted
from lastbit._ops import _forms
from lastbit._types import Array, Statistic, SumOrder

_ROW_SUM = _forms.RowSum()
_CUMSUM = _forms.Cumsum()
_REDUCE = _forms.Reduce()
_MOST_KEPT_AXES = 5


def _is_stock(operation: str, order: Any) -> bool:
    if order not in ("fixed", "stock"):
        raise ValueError(f"{operation}: order: expected 'fixed' or 'stock', got {order!r}")
    return bool(order == "stock")


def _row_sum(x: Any, dtype: Any, out: Any, order: Any, mean: bool) -> Any:
    if _is_stock("row_sum", order) and getattr(x, "ndim", 0) <= _MOST_KEPT_AXES + 1:
        statistic = "mean" if mean else "sum"
        return _reduce(x, -1, False, order, None, dtype, [out], statistic=statistic)[0]
    if is_array(x):
        out = output("row_sum", x, x.shape[:-1], dtype, out)
    return _ROW_SUM.call(x, y=out, mean=mean)[0]


def row_sum(
    x: Array, *, dtype: Any = None, out: Array | None = None, order: SumOrder = "fixed"
) -> Array:
    """`x.sum(-1)`. The result has `dtype`, or that of `out` or of `x`.

    `order="stock"` is as in `reduce`.
    """
    return _row_sum(x, dtype, out, order, mean=False)


def row_mean(
    x: Array, *, dtype: Any = None, out: Array | None = None, order: SumOrder = "fixed"
) -> Array:
    """`x.mean(-1)`, with the dtypes and orders of `row_sum`."""
    return _row_sum(x, dtype, out, order, mean=True)


def cumsum(x: Array, *, sequential: bool = False, out: Array | None = None) -> Array:
    """`x.cumsum(-1)`. With `sequential`, in the order that PyTorch has on its other axes."""
    return _CUMSUM.call(x, y=out, sequential=sequential)[0]


def _summed_axes(x: Any, axes: Any) -> list[int]:
    if not is_array(x):
        got = type(x).__name__
        raise TypeError(f"reduce: x: expected a torch.Tensor or a numpy.ndarray, got {got}")
    if axes is None:
        return [*range(x.ndim)]
    listed = axes if isinstance(axes, (list, tuple, range)) else [axes]
    summed = sorted([axis_of("reduce", "axes", x, axis) for axis in listed])
    if len(set(summed)) < len(summed):
        raise ValueError(f"reduce: axes: expected distinct axes, got {[*listed]}")
    return summed


def _reduce_rows(
    x: Any, kept: int, results: list[Any], options: dict[str, Any], is_placed: bool
) -> tuple[Any, ...]:
    """`x` has its `kept` axes first. If its rows' places in memory matter and follow no one pitch,
    it is taken in slices."""
    pitch = _reductions.pitch_of(x, range(kept)) if is_placed else 0
    if pitch is None:
        for i in range(len(x)):
            _reduce_rows(x[i], kept - 1, [y[i] for y in results], options, is_placed)
        return tuple(results)
    leading = x.shape[:kept] if kept <= _MOST_KEPT_AXES else [math.prod(x.shape[:kept])]
    rows = x.reshape((*leading, math.prod(x.shape[kept:])))
    if kept > _MOST_KEPT_AXES:
        results = [y if y is True else y.reshape(leading) for y in results]
    offset = offset_of(x) if is_placed else 0
    mean = results[1] if len(results) > 1 else False
    return _REDUCE.call(rows, y=results[0], mean=mean, offset=offset, pitch=pitch, **options)


def _reduce(
    x: Any,
    axes: Any,
    keepdim: bool,
    order: Any,
    whole: Any,
    dtype: Any,
    outs: list[Any],
    **options: Any,
) -> list[Any]:
    """`outs` has an array or None for y, and perhaps for the mean."""
    summed = _summed_axes(x, axes)
    kept = [axis for axis in range(x.ndim) if axis not in summed]
    shape = [x.shape[axis] for axis in kept]
    final = [1 if axis in summed else n for axis, n in enumerate(x.shape)] if keepdim else shape
    if _is_stock("reduce", order):
        whole = x if whole is None else _checked_whole(x, whole, summed)
        summed = _reductions.fastest_first(whole, summed)
        order = _reductions.stock_order(whole, summed, kept)
        options["rows"] = math.prod([whole.shape[axis] for axis in kept])
        summed.reverse()
    rows = permuted(x, kept + summed)
    is_sliced = order == "stock" and _reductions.pitch_of(x, kept) is None
    if is_sliced and dtype is None and outs[0] is None:
        dtype = x.dtype
    results = [output("reduce", x, shape, dtype, out) for out in outs]
    results = [True if y is None else y for y in results]
    if is_sliced and outs[0] is not None and [*getattr(outs[0], "shape", ())] != shape:
        raise ValueError(f"reduce: out: expected an array of shape {shape}, got {outs[0]!r:.40}")
    found = _reduce_rows(rows, len(kept), results, options | {"order": order}, order == "stock")
    return [y if [*y.shape] == final else y.reshape(final) for y in found[: len(outs)]]


def _checked_whole(x: Any, whole: Any, summed: list[int]) -> Any:
    fits = is_array(whole) and whole.ndim == x.ndim
    if not fits or any([whole.shape[axis] != x.shape[axis] for axis in summed]):
        got = [*whole.shape] if is_array(whole) else type(whole).__name__
        expected = f"expected an array with the summed axes of {[*x.shape]}"
        raise ValueError(f"reduce: whole: {expected}, got {got}")
    return whole


def reduce(
    x: Array,
    statistic: Statistic = "sum",
    axes: int | Sequence[int] | None = -1,
    *,
    keepdim: bool = False,
    correction: float = 1,
    order: SumOrder = "fixed",
    whole: Array | None = None,
    dtype: Any = None,
) -> Array:
    """The `sum`, `mean`, `norm1`, `norm2`, `var` or `std` over `axes`, or with None over all.

    `order="stock"` gives the bits of PyTorch on an H100 for this very view, whose shape, strides
    and offset decide them. If `x` is a slice of `whole` along the other axes, it gets the bits that
    it has there. The result has `dtype`, or that of `x`.
    """
    options = {"statistic": statistic, "correction": correction}
    return _reduce(x, axes, keepdim, order, whole, dtype, [None], **options)[0]


def reduce_with_mean(
    x: Array,
    statistic: Statistic = "var",
    axes: int | Sequence[int] | None = -1,
    *,
    keepdim: bool = False,
    correction: float = 1,
    order: SumOrder = "fixed",
    whole: Array | None = None,
    dtype: Any = None,
) -> tuple[Array, Array]:
    """`reduce` for `var` or `std`, and the mean too: `torch.var_mean` and `torch.std_mean`."""
    options = {"statistic": statistic, "correction": correction}
    y, mean = _reduce(x, axes, keepdim, order, whole, dtype, [None, None], **options)
    return y, mean
