from typing import Any

from lastbit import _native
from lastbit._arrays import expanded, is_array
from lastbit._ops import _forms
from lastbit._types import Array, ArrayLike, AttentionOrder, AttentionPlan, Indices

_ATTENTION = _forms.Attention()


def _with_four_axes(array: Any) -> Any:
    return array[(None,) * (4 - array.ndim)] if is_array(array) and array.ndim < 4 else array


def _stretched(array: Any, axis: int, length: int) -> Any:
    """An axis of 1 with that length. The library reports any other misfit."""
    if not is_array(array) or array.ndim != 4 or array.shape[axis] != 1:
        return array
    return expanded(array, (*array.shape[:axis], length, *array.shape[axis + 1 :]))


def _attend(q: Any, k: Any, v: Any, mask: Any, out: Any, **others: Any) -> tuple[Any, Any]:
    missing = (0,) * (4 - q.ndim) if is_array(q) and q.ndim >= 2 else ()
    if missing:
        q, k, v, out = [_with_four_axes(x) for x in (q, k, v, out)]
    if is_array(q) and is_array(k) and q.ndim == k.ndim == 4:
        k, v = _stretched(k, 0, q.shape[0]), _stretched(v, 0, q.shape[0])
        if others["key_rows"] is None:
            mask = _stretched(_with_four_axes(mask), 3, k.shape[2])
    y, logsumexp = _ATTENTION.call(q, k, v, mask=_with_four_axes(mask), y=out, **others)
    if not missing:
        return y, logsumexp
    return y[missing], None if logsumexp is None else logsumexp[missing]


def attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = True,
    offset: int = 0,
    window: int | None = None,
    soft_cap: float | None = None,
    sinks: Array | None = None,
    slopes: Array | None = None,
    key_rows: Indices | None = None,
    order: AttentionOrder | None = None,
    block: int | None = None,
    splits: int | None = None,
    out: Array | None = None,
) -> Array:
    """Attention of `query[B, H, M, D]` to `key[B, G, N, D]` and `value[B, G, N, E]`.

    The arguments up to `enable_gqa` are those of `scaled_dot_product_attention`. Query m has the
    position `m + offset`, so queries that follow a cache are causal with `offset=N - M`. A uint8
    `key` or `value` holds Q8_0 blocks. The result has the dtype of `out` or of `query`.
    `order="stock"` gives the bits of PyTorch on an H100.
    """
    if dropout_p != 0:
        raise ValueError(f"attention: dropout_p: expected 0, got {dropout_p}")
    if not enable_gqa and is_array(query) and is_array(key) and min(query.ndim, key.ndim) > 2:
        if key.shape[-3] not in (1, query.shape[-3]):
            expected = f"the {query.shape[-3]} heads of query, since enable_gqa is false"
            raise ValueError(f"attention: key: expected {expected}, got {key.shape[-3]}")
    y: Array = _attend(
        *(query, key, value, attn_mask, out),
        key_rows=key_rows,
        slopes=slopes,
        sinks=sinks,
        scale=scale,
        causal=is_causal,
        offset=offset,
        window=window,
        soft_cap=soft_cap,
        order=order,
        block=block,
        splits=splits,
    )[0]
    return y if out is None else out


def attention_with_logsumexp(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    offset: int = 0,
    window: int | None = None,
    soft_cap: float | None = None,
    sinks: Array | None = None,
    slopes: Array | None = None,
    key_rows: Indices | None = None,
    order: AttentionOrder | None = None,
    block: int | None = None,
    splits: int | None = None,
) -> tuple[Array, Array]:
    """`attention`, and the logarithm of each query's denominator: `[B, H, M]` in float32."""
    return _attend(
        *(query, key, value, attn_mask, None),
        key_rows=key_rows,
        slopes=slopes,
        sinks=sinks,
        logsumexp=True,
        scale=scale,
        causal=is_causal,
        offset=offset,
        window=window,
        soft_cap=soft_cap,
        order=order,
        block=block,
        splits=splits,
    )


def _described(name: str, array: Any) -> tuple[Any, ...]:
    if not is_array(array):
        raise TypeError(f"attention_plan: {name}: expected an array, got {type(array).__name__}")
    return str(array.dtype), *[1] * (4 - len(array.shape)), *map(int, array.shape)


def attention_plan(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    attn_mask: ArrayLike | None = None,
    *,
    is_causal: bool = False,
    order: AttentionOrder = "stock",
) -> AttentionPlan | None:
    """The GPU kernel that an order stands for in this call, from the shapes and dtypes alone.

    None if the order does not take the call. For `"stock"`, PyTorch then fuses nothing.
    """
    q, k, v = map(_described, ("query", "key", "value"), (query, key, value))
    mask = () if attn_mask is None else _described("attn_mask", attn_mask)
    found = _native.attention_plan(order, q, k, v, mask, bool(is_causal))
    return AttentionPlan(*found) if found else None
