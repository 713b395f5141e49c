"""How a sum over any axes of a view becomes one along rows, and which stock order the view gets.

The library chooses the threads of each order. It never looks at strides for that, so that a copy
or a case file has the bits of the view. What PyTorch reads from the strides is found here.
"""

import math
from collections.abc import Sequence
from typing import Any

from lastbit._arrays import offset_of, strides_of

#: A length and a stride.
Axis = tuple[int, int]
#: The most elements that the GPU loads at once, and the shortest row for which it does.
_PACK, _PACKED_WIDTH = 8, 128


def fastest_first(x: Any, axes: Sequence[int]) -> list[int]:
    """Summed axes in the order in which the GPU numbers their elements."""
    strides = strides_of(x)
    return sorted(reversed(axes), key=lambda axis: abs(strides[axis]))


def _merged(x: Any, axes: Sequence[int]) -> list[Axis]:
    """Axes of length 1 are dropped, and one that continues the axis before it joins that."""
    strides = strides_of(x)
    merged: list[Axis] = []
    for axis in axes:
        length, stride = x.shape[axis], abs(strides[axis])
        if merged and stride == merged[-1][0] * merged[-1][1]:
            merged[-1] = (merged[-1][0] * length, merged[-1][1])
        elif length != 1:
            merged.append((length, stride))
    return merged


def stock_order(x: Any, summed_axes: Sequence[int], kept_axes: Sequence[int]) -> str:
    """The value of `reduce`'s option `order`. `summed_axes` come from `fastest_first`."""
    summed, kept = _merged(x, summed_axes), _merged(x, kept_axes[::-1])
    if not summed:
        return "stock"
    if not kept or summed[0][1] < kept[0][1]:
        return "stock" if len(summed) == 1 and summed[0][1] == 1 else "stock_strided"
    if kept[0][1] != 1:
        return "stock_columns"
    numbers = [offset_of(x), kept[0][0], *[stride for _, stride in summed + kept[1:]]]
    if any([number % 2 != 0 for number in numbers]):
        return "stock_columns"
    is_quads = all([number % 4 == 0 for number in numbers])
    return "stock_column_quads" if is_quads else "stock_column_pairs"


def pitch_of(x: Any, kept_axes: Sequence[int]) -> int | None:
    """The elements from each row to the next, as far as a row's place in a pack shows them. None if
    that differs from row to row."""
    strides = strides_of(x)
    axes = [axis for axis in reversed(kept_axes) if x.shape[axis] != 1]
    rows = math.prod([x.shape[axis] for axis in axes])
    if not axes or math.prod(x.shape) < _PACKED_WIDTH * rows or rows == 0:
        return 0
    expected = strides[axes[0]]
    for axis in axes:
        if (strides[axis] - expected) % _PACK != 0:
            return None
        expected *= x.shape[axis]
    return strides[axes[0]]
