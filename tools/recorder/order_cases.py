"""Calls whose order depends on their shape, each described by a line of JSON.

A case gives its inputs by name, so a recording is that line and a digest. `stock` makes the call
with PyTorch, and `ours` with lastbit's operations.
"""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from tools.recorder.draws import bell
from torch import Tensor

Case = dict[str, Any]
Inputs = Sequence[Any]

SOFTMAXES = ("softmax", "log_softmax")
#: Larger tensors and taller matrices repeat, so that they are quick to make.
_MOST_VALUES, _MOST_ROWS = 1_000_003, 131
_BLOCK = 128


def digest_of(result: Tensor) -> str:
    """Of the float32 values, in which all NaNs count as one."""
    values = result.cpu().float().contiguous()
    bits = torch.where(values.isnan(), 0x7FFFFFFF, values.view(torch.int32))
    return hashlib.sha256(bits.numpy().tobytes()).hexdigest()[:16]


def _dtype(name: str | None) -> Any:
    return name and getattr(torch, name)


def _of_many_sizes(name: str, shape: Sequence[int], octaves: int) -> Tensor:
    exponents = (bell(f"{name} scale", *shape) * octaves).round().int()
    return bell(name, *shape) * 0.987654 * (exponents + 127 << 23).view(torch.float32)


def _values(case: Case, octaves: int) -> Tensor:
    """`times` scales them, and `special` replaces a few."""
    name, shape, count = case["name"], case["shape"], math.prod(case["shape"])
    if case.get("repeats") and count > _MOST_VALUES:
        values = _of_many_sizes(name, [_MOST_VALUES], octaves).repeat(count // _MOST_VALUES + 1)
    else:
        values = _of_many_sizes(name, [count], octaves)
    values = values[:count] * case.get("times", 1)
    if "special" in case:
        values[:: count // 3 + 1] = float(case["special"])
    return values.view(shape)


def _in_pairs(values: Tensor, axis: int, sign: int) -> Tensor:
    """The second half repeats the first, turned and times `sign`. A sum that cancels so is nothing
    but its rounding errors, and shows its order even in 16 bits."""
    half, odd = divmod(values.shape[axis], 2)
    first, last = values.narrow(axis, 0, half), values.narrow(axis, 2 * half, odd)
    return torch.cat([first, sign * first.roll(half // 3 + 1, axis), last / 512], axis)


def _operand(case: Case, part: str, shape: Sequence[int], dtype: Any, octaves: int) -> Tensor:
    batch, rows, terms = shape
    name = f"{case['name']} {part}"
    if case.get("values", "spread") != "spread":
        codes = ((bell(name, rows, terms) * 2**16).long() % 256).byte()
        finite = codes.view(dtype).float().isfinite()
        kept = finite if case["values"] == "finite" else bell(f"{name} kept", rows, terms) > 0.5
        return (codes * kept).view(dtype)[None]
    values = _of_many_sizes(name, (batch, min(rows, _MOST_ROWS), terms), octaves)
    if case.get("cancel"):
        values = _in_pairs(values, 2, 1 if part == "x" else -1)
    return values[:, torch.arange(rows) % _MOST_ROWS].to(dtype)


def _product_inputs(case: Case) -> Inputs:
    name, dtype, (m, n, k) = case["name"], _dtype(case.get("dtype")), case["shape"][-3:]
    if case["op"] == "product":
        octaves = 4 if dtype == torch.bfloat16 else 2
        x = _operand(case, "x", (case["shape"][0], m, k), dtype, octaves)
        w = _operand(case, "w", (case["shape"][0], n, k), dtype, octaves)
        bias = bell(f"{name} bias", n) / (4096 if case["cancel"] else 1)
        return x, w, bias.to(dtype) if case["bias"] else None
    x = _operand(case, "x", (1, m, k), _dtype(case["x"]), 3)[0]
    w = _operand(case, "w", (1, n, k), _dtype(case["w"]), 3)[0]
    if case["op"] == "tl.dot":
        return x, w, _of_many_sizes(f"{name} start", (m, n), 8) * case["start"]
    shapes: Sequence[Sequence[int]] = {
        "tensor": ((), ()),
        "row": ((m, 1), (n, 1)),
        "block": ((m, k // _BLOCK), (n // _BLOCK, k // _BLOCK)),
        "strip": ((m, k // _BLOCK), (n, k // _BLOCK)),
    }[case["scales"]]
    a, b = [(bell(f"{name} {x}", *s) + 3) * 0.0123 for x, s in zip("ab", shapes, strict=True)]
    bias = bell(f"{name} bias", n).to(dtype if dtype == torch.float16 else torch.bfloat16)
    return x, w, a, b, bias if case["bias"] else None


def _dense_inputs(case: Case) -> Inputs:
    op, name, dtype = case["op"], case["name"], _dtype(case.get("dtype"))
    if op in ("product", "scaled_mm", "tl.dot"):
        return _product_inputs(case)
    if op in ("to", "cvt"):
        codes = torch.arange(2**16)
        low = (bell(name, 2**16) * 4).long() & 0xFFFF
        return [((codes << 16 | low).int() if dtype.itemsize == 4 else codes.short()).view(dtype)]
    if op == "group_norm":
        channels = case["shape"][1]
        parameters = [
            bell(f"{name} {x}", channels) if case[x] else None for x in ("weight", "bias")
        ]
        return [x if x is None else x.to(dtype) for x in (_values(case, 1), *parameters)]
    values = _values(case, 1 if op in SOFTMAXES else 4)
    return [(_in_pairs(values, case["axes"][0], -1) if case.get("cancel") else values).to(dtype)]


def on(device: str, case: Case, inputs: Inputs) -> Inputs:
    """Copies, of which the first has the case's strides and offset."""
    x, others = inputs[0].to(device), [y if y is None else y.to(device) for y in inputs[1:]]
    if "strides" in case or "offset" in case:
        strides, offset = case.get("strides") or x.contiguous().stride(), case.get("offset", 0)
        span = sum((n - 1) * stride for n, stride in zip(x.shape, strides, strict=True))
        x = x.new_zeros(offset + span + 1).as_strided(x.shape, strides, offset).copy_(x)
    return [x, *others]


def inputs_of(case: Case) -> Inputs:
    return on("cpu", case, _dense_inputs(case))


def _joined(results: Sequence[Tensor]) -> Tensor:
    return torch.cat([x.flatten() for x in results])


def stock(case: Case, inputs: Inputs) -> Tensor:
    """All but the casts, the 16-bit products and Triton's kernels, which were recorded once."""
    op, x, axes, dtype = case["op"], inputs[0], case.get("axes"), _dtype(case.get("out"))
    if op == "scaled_mm":
        _, w, a, b, bias = inputs
        if case["scales"] != "tensor":
            a = a if case["scales"] == "row" else a.T.contiguous().T
            b = b.T.contiguous() if case["scales"] == "strip" else b.T
        return torch._scaled_mm(x, w.T, a, b, bias, None, _dtype(case["dtype"]), case["fast"])
    if op == "group_norm":
        return F.group_norm(x, case["groups"], inputs[1], inputs[2], case.get("eps", 1e-5))
    if op in ("var", "std"):
        return getattr(torch, op)(x, axes, correction=case.get("correction", 1))
    if op in ("var_mean", "std_mean"):
        return _joined(getattr(torch, op)(x, axes, correction=case.get("correction", 1)))
    if op in ("norm1", "norm2"):
        return torch.linalg.vector_norm(x, int(op[-1]), axes, dtype=dtype)
    return getattr(x, op)(case["axes"][0] if op in SOFTMAXES else axes, dtype=dtype)


def _our_product(case: Case, inputs: Inputs) -> Tensor:
    import lastbit

    x, w, *others = inputs
    if case["op"] == "product":
        return lastbit.matmul(x, w.mT, others[0], promote=case["plan"][3])
    if case["op"] == "tl.dot":
        widen = case["tile"][0] < 64
        return lastbit.matmul(
            x, w.T, accumulator=others[0], promote=case["every"] or 0, widen=widen
        )
    a, b, bias = others
    return lastbit.matmul(
        x,
        w.T,
        bias,
        a_scale=a,
        b_scale=b.T if b.ndim else b,
        promote=0 if case["fast"] else _BLOCK,
        dtype=_dtype(case["dtype"]),
    )


def ours(case: Case, inputs: Inputs) -> Tensor:
    import lastbit  # The machine that records may lack it.

    op, x, dtype = case["op"], inputs[0], _dtype(case.get("out"))
    if op in ("product", "scaled_mm", "tl.dot"):
        return _our_product(case, inputs)
    if op in ("to", "cvt"):
        return lastbit.cast(x, dtype, saturate=op == "cvt")
    if op == "group_norm":
        return lastbit.group_norm(x, case["groups"], inputs[1], inputs[2], case.get("eps", 1e-5))
    if op in SOFTMAXES:
        return getattr(lastbit, op)(x, axis=case["axes"][0], dtype=dtype, order="stock")
    options = {"correction": case.get("correction", 1), "order": "stock", "dtype": dtype}
    if op in ("var_mean", "std_mean"):
        return _joined(lastbit.reduce_with_mean(x, op[:3], case["axes"], **options))
    return lastbit.reduce(x, op, case["axes"], **options)
