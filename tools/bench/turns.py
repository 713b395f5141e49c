"""The one timing loop of the Python benchmarks, and the Markdown tables that they print.

A machine's speed drifts, so contenders take turns: a drift then slows all of them alike.
"""

import statistics
import time
import timeit
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

Name = TypeVar("Name")
Sample = TypeVar("Sample")


def in_turns(
    contenders: Mapping[Name, Callable[[], Sample]],
    rounds: int,
    seconds: float = 0,
    warm_up: bool = True,
) -> dict[Name, list[Sample]]:
    """What each contender returns, in at least `rounds` rounds that last at least `seconds`."""
    for run in contenders.values() if warm_up else ():
        run()
    turns: list[dict[Name, Sample]] = []
    end = time.perf_counter() + seconds
    while len(turns) < rounds or time.perf_counter() < end:
        turns.append({name: run() for name, run in contenders.items()})
    return {name: [turn[name] for turn in turns] for name in contenders}


def timed(work: Callable[[], object]) -> Callable[[], float]:
    """A contender that returns the seconds that `work` takes."""
    return lambda: timeit.timeit(work, number=1)


def medians(samples: Mapping[Name, list[float]]) -> dict[Name, float]:
    return {name: statistics.median(values) for name, values in samples.items()}


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    unit, name = next((u for u in ((1e-3, "ms"), (1e-6, "µs")) if seconds >= u[0]), (1e-9, "ns"))
    value = seconds / unit
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {name}"


def markdown(names: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table whose first columns name a row, and whose others hold figures."""
    rule = ["---"] * len(names) + ["--:"] * len(numbers)
    return "\n".join(f"| {' | '.join(line)} |" for line in ([*names, *numbers], rule, *rows))
