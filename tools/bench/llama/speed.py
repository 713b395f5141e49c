"""Tables of tokens a second, from llama-bench and llama-batched-bench."""

import json
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from ..turns import in_turns, markdown
from . import models
from .architectures import ARCHITECTURES
from .programs import Engine

#: Runs a model with so many threads, and returns two speeds.
Timing = Callable[[Engine, Path, int], list[float]]
USUAL = ("Q4_0", "Q4_K_M", "Q6_K", "Q8_0")


def _bench(engine: Engine, model: Path, threads: int, flags: Sequence[object]) -> list[float]:
    printed = engine.run("llama-bench", "-m", model, "-t", threads, "-o", "json", *flags).stdout
    # A peer may print more than its JSON.
    prefill, decoding = re.findall(r'"samples_ts": *(\[.*?\])', printed)
    return [max(json.loads(prefill)), max(json.loads(decoding))]


def _fresh(engine: Engine, model: Path, threads: int) -> list[float]:
    return _bench(engine, model, threads, ("-p", 512, "-n", 32, "-r", 1))


def _deep(engine: Engine, model: Path, threads: int) -> list[float]:
    return _bench(engine, model, threads, ("-p", 512, "-n", 16, "-d", 4096, "-r", 2, "--no-warmup"))


def _together(engine: Engine, model: Path, threads: int) -> list[float]:
    flags = ("-c", 2048, "-npp", 16, "-ntg", 16, "-npl", "4,8", "--output-format", "jsonl")
    printed = engine.run("llama-batched-bench", "-m", model, "-t", threads, *flags).stdout
    four, eight = re.findall(r'"speed_tg": ([\d.]+)', printed)
    return [float(four), float(eight)]


@dataclass
class Comparison:
    #: The targets for the speed over stock's: in every row, and for the geometric mean.
    floors: tuple[float, float]
    means: tuple[float, float] | None = None
    models: Sequence[str] = models.MEASURED
    formats: Sequence[str] = USUAL
    timing: Timing = _fresh
    measures: tuple[str, str] = ("Prefill", "Decoding")
    rounds: int = 2

    @property
    def takes_peers(self) -> bool:
        return self.timing is _fresh


COMPARISONS = {
    "speed": Comparison((2, 1), (3, 1.4)),
    "formats": Comparison(
        (2, 1), models=["llama2048"], formats=[x for x in models.QUANTISED if x not in USUAL]
    ),
    "floats": Comparison((1, 1.2), models=["smollm2", "llama2048"], formats=models.FLOATS),
    "depth": Comparison((2.5, 1.5), formats=["Q4_0"], timing=_deep, rounds=1),
    "sequences": Comparison((1.3, 1.3), timing=_together, measures=("4 sequences", "8 sequences")),
    "avx2": Comparison((1.2, 1), (1.7, 1.15)),
    "amx": Comparison((1.3, 0.95), (1.6, 1), models=list(ARCHITECTURES)),
}


def _or_nothing(timing: Callable[[], list[float]]) -> list[float]:
    """A peer need not know every model."""
    try:
        return timing()
    except RuntimeError as error:
        print(str(error).splitlines()[0], file=sys.stderr)
        return [0, 0]


def _fastest(
    comparison: Comparison, sides: Sequence[tuple[str, Engine]], model: Path, threads: int
) -> dict[str, list[float]]:
    """Each name's best speeds, since whatever else runs on the machine only slows a run."""
    runs = {}
    for index, (name, engine) in enumerate(sides):
        run = partial(comparison.timing, engine, model, threads)
        runs[name, index] = run if name in ("stock", "lastbit") else partial(_or_nothing, run)
    samples: dict[str, list[list[float]]] = {}
    for (name, _), speeds in in_turns(runs, comparison.rounds, warm_up=False).items():
        samples.setdefault(name, []).extend(speeds)
    return {name: [max(x) for x in zip(*all_, strict=True)] for name, all_ in samples.items()}


def _verdict(what: str, ratios: Mapping[str, float], floor: float, mean: float | None) -> str:
    below = ", ".join(f"{row} {x:.2f}" for row, x in ratios.items() if x < floor)
    text = f"{what}: target {floor} in each row: {f'MISSED by {below}' if below else 'met'}"
    if mean:
        got = geometric_mean(ratios.values())
        text += f"; target {mean} in the mean: {got:.2f}, {'MISSED' if got < mean else 'met'}"
    return text


def compare(
    comparison: Comparison,
    sides: Sequence[tuple[str, Engine]],
    rows: Sequence[tuple[str, str]],
    threads: int,
) -> tuple[str, list[str]]:
    """The table, and a line for each target. `sides` are stock, lastbit and any peers."""
    speeds = {row: _fastest(comparison, sides, models.get(*row), threads) for row in rows}
    others = list(dict.fromkeys(name for name, _ in sides if name != "lastbit"))
    header, columns, verdicts = [], [], []
    for index, measure in enumerate(comparison.measures):
        for name in ("stock", "lastbit"):
            header.append(f"{measure}: {name}")
            columns.append([f"{x[name][index]:.0f}" for x in speeds.values()] + [""])
        for name in others:
            ratios = {
                "-".join(row): x["lastbit"][index] / x[name][index]
                for row, x in speeds.items()
                if x[name][index]
            }
            if not ratios:
                continue
            header.append(f"x {name}")
            shown = [*(ratios.get("-".join(row)) for row in rows), geometric_mean(ratios.values())]
            columns.append([f"{x:.2f}" if x else "" for x in shown])
            floor, mean = comparison.floors[index], comparison.means and comparison.means[index]
            if name != "stock":
                floor, mean = 1, (2, None)[index]
            verdicts.append(_verdict(f"{measure} over {name}", ratios, floor, mean))
    names = [*rows, ("Geometric mean", "")]
    lines = [[*name, *cells] for name, *cells in zip(names, *columns, strict=True)]
    return markdown(["Model", "Format"], header, lines), verdicts
