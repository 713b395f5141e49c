"""The Markdown that goes between the `<!-- NAME -->` and `<!-- end -->` marks of the page."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from statistics import geometric_mean
from typing import Any

from ..turns import duration, markdown
from .rows import FIXED_COST, TENFOLD, Figures, LimitRow, PeerRow, Row, title

COLUMNS = ("bf16", "f16", "f32 portable", "f32 cuda_fast", "f32 cuda_precise")
#: The columns of times beside the peers, by contender.
CONTENDERS = {
    "python": "lastbit",
    "eager": "Eager",
    "compiled": "Compiled",
    "onnxruntime": "ONNX Runtime",
    "cpp": "lastbit, C++",
    "ggml": "ggml",
}
#: A row this close behind a peer is level with it: repeated runs differ by as much.
LEVEL = 0.95

#: The cells that name a line, and its figures.
Lines = dict[tuple[str, ...], list[str]]


def _type(row: Row) -> str:
    return f"f32 {row.math}" if row.dtype == "f32" and row.math else row.dtype


def _table(names: Sequence[str], numbers: Sequence[str], lines: Lines) -> str:
    rows = [[*name, *cells] for name, cells in lines.items()]
    return markdown(names, numbers, rows) if rows else ""


def _side_by_side(
    figures: Figures, names: Sequence[str], numbers: Sequence[str], make: Callable[[Figures], Lines]
) -> str:
    """One table, with the `numbers` columns once for each target."""
    parts = [make(figures.on(target)) for target in figures.targets]
    blank = [""] * len(numbers)
    lines = {
        name: [cell for part in parts for cell in part.get(name, blank)]
        for named in parts
        for name in named
    }
    header = [f"{title(target)}: {number}" for target in figures.targets for number in numbers]
    return _table(names, header, lines)


def _one_after_another(figures: Figures, make: Callable[[Figures], str]) -> str:
    made = {target: make(figures.on(target)) for target in figures.targets}
    return "\n\n".join(f"{title(target)}:\n\n{table}" for target, table in made.items() if table)


def _is_workload(row: Row) -> bool:
    return row.variant != FIXED_COST and not row.is_tenfold


def _limit_cell(row: LimitRow) -> str:
    if row.fraction_of_limit is None:
        return duration(row.seconds)
    return f"{duration(row.seconds)} ({row.fraction_of_limit:.2f})"


def _limits(size: str, figures: Figures) -> str:
    lines: Lines = {}
    for row in figures.limits.values():
        if row.size == size and _is_workload(row):
            cells = lines.setdefault((row.workload,), [""] * len(COLUMNS))
            place = next(i for i, name in enumerate(COLUMNS) if name.startswith(_type(row)))
            cells[place] = _limit_cell(row)
    return _table(["Workload"], COLUMNS, lines)


def _checked(figures: Figures, name: str) -> list[tuple[LimitRow, dict[str, Any]]]:
    return [(row, check) for row in figures.limits.values() if (check := row.check(name))]


def _ratios(name: str, figures: Figures) -> Lines:
    return {
        (row.workload.removesuffix(f" {TENFOLD}"), _type(row)): [f"{check['value']:.2f}"]
        for row, check in _checked(figures, name)
    }


def _fixed_costs(figures: Figures) -> Lines:
    lines: Lines = {}
    for row, _ in _checked(figures, "ns"):
        cells = lines[row.op,] = [duration(row.seconds), "", ""]
        if peer := figures.peers.get(row.key):
            cells[1] = duration(peer.seconds["python"])
            cells[2] = duration(peer.seconds["eager"])
    return lines


def _peers(size: str, figures: Figures) -> str:
    ran = [who for who in CONTENDERS if any(who in row.seconds for row in figures.peers.values())]
    lines: Lines = {
        (row.workload, _type(row)): [
            *(duration(row.seconds.get(who)) for who in ran),
            f"{row.speedups['eager']:.1f}",
            f"{row.speedup:.2f}" if row.speedup >= LEVEL else f"**{row.speedup:.2f}**",
        ]
        for row in figures.peers.values()
        if row.size == size and _is_workload(row)
    }
    times = [CONTENDERS[who] for who in ran]
    return _table(["Workload", "Type"], [*times, "x eager", "x fastest"], lines)


def _peer_summary(rows: Iterable[PeerRow]) -> list[str]:
    group = [row for row in rows if _is_workload(row)]
    return [
        f"{geometric_mean(row.speedups['eager'] for row in group):.1f}" if group else "",
        f"{geometric_mean(row.speedup for row in group):.1f}" if group else "",
        f"{sum(row.speedup < LEVEL for row in group)} of {len(group)}",
    ]


def _like_for_like(figures: Figures) -> list[PeerRow]:
    return [row for row in figures.peers.values() if not row.in_cuda_flavour]


def _summary(figures: Figures) -> Lines:
    rows = figures.peers.values()
    # An operation whose default is `portable` has no other row, and counts in both lines.
    replaced = {replace(row, math="portable").name for row in rows if row.in_cuda_flavour}
    return {
        ("`portable`",): _peer_summary(_like_for_like(figures)),
        ("The GPU's",): _peer_summary(row for row in rows if row.name not in replaced),
    }


def _summary_by(field: str, figures: Figures) -> Lines:
    groups: dict[str, list[PeerRow]] = {}
    for row in _like_for_like(figures):
        groups.setdefault(getattr(row, field), []).append(row)
    return {(name,): _peer_summary(rows) for name, rows in groups.items()}


def sections(figures: Figures) -> dict[str, str]:
    beside = partial(_side_by_side, figures)
    ratios = ["x eager", "x fastest", "rows behind"]
    made = {
        "machine": f"Measured by `tools/dev peers` on {figures.machine}, "
        f"beside {figures.peer_versions or 'no peer'}.",
        "summary": beside(["Math in float32"], ratios, _summary),
        "sizes": beside(["Size"], ratios, partial(_summary_by, "size")),
        "operations": beside(["Operation"], ratios, partial(_summary_by, "op")),
        "fixed costs": beside(["Operation"], ["C++", "Python", "`torch.add`"], _fixed_costs),
        "thread speedups": beside(
            ["Workload", "Type"], ["speedup"], partial(_ratios, "thread speedup")
        ),
        "length": beside(["Workload", "Type"], ["x a tenth"], partial(_ratios, "x a tenth")),
    }
    for size in ("large", "cache", "decode"):
        made[f"{size} limits"] = _one_after_another(figures, partial(_limits, size))
        made[f"{size} peers"] = _one_after_another(figures, partial(_peers, size))
    return made
