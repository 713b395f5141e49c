"""Gives a result its original's strides, on which a caller's `.view` relies."""

from typing import Any


def like(result: Any, model: Any, unit_axes: tuple[int, ...] = ()) -> Any:
    """The originals write into `empty_like(model)`.

    Some first make `model` contiguous, unless one of `unit_axes` has a stride of 1.
    """
    if not hasattr(model, "is_cuda"):
        return result
    if unit_axes and 1 not in [model.stride(axis) for axis in unit_axes]:
        return result.contiguous()
    if model.stride() == result.stride():
        return result
    import torch

    empty = torch.empty_like(model, dtype=result.dtype)
    return result if empty.stride() == result.stride() else empty.copy_(result)
