"""Products with weights in the formats of GGUF files."""

import itertools
from typing import Any

from lastbit._arrays import is_array, output
from lastbit._ops import _forms
from lastbit._types import Array, Indices
from lastbit._weights import PackedWeights, beside, encoded, float32_of, refuse_gradient, terms_of

_PRODUCT = _forms.QuantizedMatmul()
_EXPERTS = _forms.ExpertMatmul()
_PACK = _forms.PackWeights()
_DEQUANTIZE = _forms.Dequantize()


def quantized_matmul(
    x: Array,
    weight: Any,
    format: Any = None,
    bias: Array | None = None,
    *,
    experts: Indices | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The linear layer `x @ weight.T + bias`, for `x[..., K]` and N rows of encoded weights.

    `weight` is a uint8 array `[N, bytes of a row]`, whose `format` is GGUF's name in any case or a
    `gguf.GGMLQuantizationType`. These know their format: a `gguf.ReaderTensor`, `PackedWeights`,
    and an array of floats `[N, K]`. The result has `dtype`, or that of `out` or of `x`.

    With `experts[T, U]`, `weight` has a first axis of experts, `x` is `[T, K]` or `[T, U, K]`, and
    the result is `[T, U, N]`. Gradients reach `x` and `bias`, as if `x` were not rounded.
    """
    operation = "quantized_matmul" if experts is None else "expert_matmul"
    refuse_gradient(operation, weight)
    data, format, layout = encoded(operation, weight, format)
    data = beside(x, data)
    if experts is None:
        if is_array(x):
            out = output(operation, x, (*x.shape[:-1], data.shape[0]), dtype, out)
        return _PRODUCT.call(x, data, bias=bias, y=out, format=format, layout=layout)[0]
    if bias is not None:
        raise ValueError(f"{operation}: bias: expected None, since experts are given, got one")
    if is_array(x) and x.ndim == 2:
        x = x[:, None]
    if dtype is not None and is_array(x):
        out = output(operation, x, (*_shape_of(experts), *data.shape[1:2]), dtype, out)
    return _EXPERTS.call(x, data, experts, y=out, format=format, layout=layout)[0]


def _shape_of(indices: Any) -> tuple[int, ...]:
    if is_array(indices):
        return tuple(indices.shape)
    if not isinstance(indices, (list, tuple, range)):
        return ()
    return (len(indices), *(_shape_of(indices[0]) if indices else ()))


def pack_weights(weight: Any, format: Any = None, *, out: Any = None) -> PackedWeights:
    """Rearranges weights `[..., N, bytes of a row]`, so that products on a CPU are faster.

    `weight` and `format` are as in `quantized_matmul`. `out` is a uint8 array, and may be `weight`
    itself, which then holds no GGUF rows any more.
    """
    data, format, layout = encoded("pack_weights", weight, format)
    if layout != "gguf":
        raise TypeError("pack_weights: weight: expected unpacked weights, got PackedWeights")
    return PackedWeights(_PACK.call(data, packed=out, format=format)[0], format)


def unpack_weights(weight: PackedWeights, *, out: Any = None) -> Any:
    """The reverse of `pack_weights`: the uint8 rows as a GGUF file has them."""
    if not isinstance(weight, PackedWeights):
        got = type(weight).__name__
        raise TypeError(f"unpack_weights: weight: expected PackedWeights, got {got}")
    data, format, _ = encoded("unpack_weights", weight, None)
    return _PACK.call(data, packed=out, format=format, unpack=True)[0]


def dequantize(
    weight: Any,
    format: Any = None,
    rows: Indices | None = None,
    *,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """The values `[..., K]` of weights, in float32 unless `dtype` or `out` says otherwise.

    `weight` and `format` are as in `quantized_matmul`, with any number of axes. `rows` is a list or
    an array that picks rows of a matrix, as an embedding does. Without `out`, an array of them may
    have any axes.
    """
    data, format, layout = encoded("dequantize", weight, format)
    data = beside(rows if out is None else out, data)
    terms = terms_of("dequantize", data, format)
    shape = (*(data.shape[:-1] if rows is None else _shape_of(rows)), terms)
    options: dict[str, Any] = {"format": format, "layout": layout, "terms": terms}
    if is_array(rows) and len(shape) != 2 and out is None:
        listed: Any = rows
        return dequantize(weight, format, listed.reshape(-1), dtype=dtype).reshape(shape)
    if data.ndim == 2 or rows is not None:
        out = output("dequantize", data, shape, dtype, out)
        return _DEQUANTIZE.call(data, rows=rows, y=out, **options)[0]
    out = output(
        "dequantize", data, shape, float32_of(data) if dtype is None and out is None else dtype, out
    )
    if not is_array(out) or tuple(out.shape) != shape:
        got = list(out.shape) if is_array(out) else type(out).__name__
        raise ValueError(f"dequantize: out: expected shape {list(shape)}, got {got}")
    # The operation takes one matrix, and a single row is one too.
    indices = [(None,)] if data.ndim == 1 else itertools.product(*map(range, data.shape[:-2]))
    for index in indices:
        _DEQUANTIZE.call(data[index], y=out[index], **options)
    return out
