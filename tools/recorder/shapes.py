"""Sums, norms and products at drawn sizes and offsets, on both sides of each range's bounds.

`shapes.json` holds a digest of each result as `NAME.DTYPE`. A name spells out its call.
"""

import functools
import math
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from tools.recorder.calls import Call, Calls, call
from tools.recorder.draws import spread
from torch import Tensor

_Choice = TypeVar("_Choice")
_POOL = 1 << 22


@functools.cache
def _pool(dtype: torch.dtype) -> Tensor:
    return spread(dtype, "pool", _POOL)


class _Dice:
    """Draws from a text by integer arithmetic, and remembers what it drew."""

    def __init__(self, seed: str, dtype: torch.dtype) -> None:
        self._seed, self._rolls, self.dtype = seed, 0, dtype
        self.drawn: list[str] = []

    def _below(self, limit: int) -> int:
        self._rolls += 1
        return (zlib.crc32(f"{self._seed} {self._rolls}".encode()) * 0x9E3779B1 >> 20) % limit

    def pick(self, name: str, choices: Sequence[_Choice]) -> _Choice:
        choice = choices[self._below(len(choices))]
        self.drawn.append(f"{name}={choice}")
        return choice

    def size(self, name: str, most: int, *bounds: int, unit: int = 1) -> int:
        """Up to `most`, or next to one of `bounds`. Mostly a multiple of `unit`."""
        if bounds and self._below(3) == 0:
            size = bounds[self._below(len(bounds))] + unit * (self._below(3) - 1)
        else:
            size = 1 + self._below(max(most >> self._below(most.bit_length()) // 2 * 2, 1))
            size = size if self._below(8) == 0 else -(-size // unit) * unit
        return self.pick(name, [max(min(size, most), 1)])

    def tensor(self, *shape: int) -> Tensor:
        count = math.prod(shape)
        return _pool(self.dtype)[self._below(_POOL - count + 1) :][:count].view(shape)


def _shifted(dice: _Dice, function: Callable[..., Any], *tensors: Tensor) -> Call:
    """Sometimes one tensor starts inside its storage, where a kernel cannot load whole vectors."""
    offset = dice.pick("offset", (0, 0, 0, 0, 0, 1, 2, 4, 8))
    which = dice.pick("of", range(len(tensors)))

    def run(*given: Tensor) -> Any:
        moved = given[which].new_empty(offset + given[which].numel())[offset:]
        moved = moved.view(given[which].shape).copy_(given[which])
        return function(*given[:which], moved, *given[which + 1 :])

    return call(run, *tensors)


def _row_sum(dice: _Dice) -> Call:
    width = dice.size("D", 9000, 32, 128, 8160, unit=8)
    rows = dice.size("rows", min(_POOL // 8 // width, 3000), 16)
    name = dice.pick("call", ("sum", "mean", "nansum"))
    function = partial(getattr(torch, name), dim=-1, dtype=dice.pick("as", (None, torch.float32)))
    return _shifted(dice, function, dice.tensor(rows, width))


def _column_sum(dice: _Dice) -> Call:
    shape = dice.size("outer", 20), dice.size("D", 80, 64), dice.size("inner", 400)
    name = dice.pick("call", ("sum", "mean", "nansum", "cumsum", "logsumexp"))
    return _shifted(dice, partial(getattr(torch, name), dim=1), dice.tensor(*shape))


def _cumsum(dice: _Dice) -> Call:
    width = dice.size("D", 1100, 32, 64, 256)
    rows = dice.size("rows", _POOL // 4 // width, width // 2, width, 512 * width)
    return _shifted(dice, partial(torch.cumsum, dim=-1), dice.tensor(rows, width))


def _softmax(dice: _Dice) -> Call:
    shape = dice.size("rows", 40), dice.size("D", 2500, 1024, 2048)
    name = dice.pick("call", ("softmax", "log_softmax"))
    function = partial(getattr(torch, name), dim=-1, dtype=dice.pick("as", (None, torch.float32)))
    return _shifted(dice, function, dice.tensor(*shape))


def _norm(dice: _Dice) -> Call:
    rows, width = dice.size("rows", 20), dice.size("D", 20000, unit=4)
    name = dice.pick("call", ("rms_norm", "layer_norm"))
    count = dice.pick("parameters", range(2 if name == "rms_norm" else 3))
    return _shifted(
        dice,
        lambda x, *parameters: getattr(F, name)(x, [width], *parameters),
        dice.tensor(rows, width),
        *[dice.tensor(width) for _ in range(count)],
    )


def _linear(dice: _Dice) -> Call:
    depth = dice.size("K", 3000, 1536, 2560, unit=8)
    rows, columns = dice.size("M", 600), dice.size("N", 512, unit=8)
    tensors = dice.tensor(rows, depth), dice.tensor(columns, depth), dice.tensor(columns)
    return _shifted(dice, F.linear, *tensors[: dice.pick("tensors", (2, 3))])


def _batched_product(dice: _Dice) -> Call:
    unit = 1 if dice.dtype == torch.float32 else 8
    batch, depth = dice.size("batch", 12, 2), dice.size("K", 1100, 1024, unit=unit)
    rows, columns = dice.size("M", 300, 37, 64, 128), dice.size("N", 300, 37, 64, unit=unit)
    flips = dice.pick("transposed", ("", "b", "b", "a", "ab"))
    scales = dice.pick("scales", (None, None, (1, 1), (0, 0.3), (1, 0.3), (1.7, 0.3)))

    def product(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        a, b = (x.mT.contiguous().mT if n in flips else x for n, x in (("a", a), ("b", b)))
        if scales is None:
            return torch.bmm(a, b)
        if batch == 1:
            return torch.addmm(c[0, 0], a[0], b[0], beta=scales[0], alpha=scales[1])
        return torch.baddbmm(c, a, b, beta=scales[0], alpha=scales[1])

    shapes = (rows, depth), (depth, columns), (rows, columns)
    return _shifted(dice, product, *[dice.tensor(batch, *shape) for shape in shapes])


def _depthwise(dice: _Dice) -> Call:
    batch, channels, taps = dice.size("B", 9), dice.size("D", 300), dice.pick("W", range(1, 6))
    options = {
        "stride": dice.pick("stride", (1, 1, 1, 2)),
        "dilation": dice.pick("dilation", (1, 1, 1, 2)),
        "padding": dice.pick("padding", (0, 1, taps - 1)),
    }
    x = dice.tensor(batch, channels, 2 * taps + dice.size("T", 200))
    tensors = x, dice.tensor(channels, 1, taps), dice.tensor(channels)
    convolve = partial(F.conv1d, groups=channels, **options)
    return _shifted(dice, convolve, *tensors[: dice.pick("tensors", (2, 3))])


def _ordering(dice: _Dice) -> Call:
    x = dice.tensor(dice.size("rows", 9), dice.size("D", 6000, 32, 4096))
    name = dice.pick("call", ("sort", "max", "argmin"))
    return call(lambda x: getattr(torch, name)(x.round(), -1), x)


_KINDS = (
    _row_sum, _column_sum, _cumsum, _softmax, _norm, _linear, _batched_product, _depthwise,
    _ordering,
)  # fmt: skip


@functools.cache
def shapes(dtype: torch.dtype, draws: int = 100) -> Calls:
    calls = {}
    for kind in _KINDS:
        for draw in range(draws):
            dice = _Dice(f"{kind.__name__} {draw} {dtype}", dtype)
            one = kind(dice)
            calls[" ".join([kind.__name__[1:], *dice.drawn])] = one
    return calls
