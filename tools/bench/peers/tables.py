"""The Markdown that goes between the `<!-- NAME -->` and `<!-- end -->` marks of the page."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any

from .rows import FIXED_COST, TENFOLD, Figures, LimitRow, PeerRow, Row, title

COLUMNS = ("bf16", "f16", "f32 portable", "f32 cuda_fast", "f32 cuda_precise")
#: A row this close behind a peer is level with it: repeated runs differ by as much.
LEVEL = 0.95
TIMES_EAGER = 4
TIMES_EAGER_FOR_SCANS = 10
TIMES_FASTEST = 2.5

#: The cells that name a line, and its figures.
Lines = dict[tuple[str, ...], list[str]]


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    unit, name = next((u for u in ((1e-3, "ms"), (1e-6, "µs")) if seconds >= u[0]), (1e-9, "ns"))
    value = seconds / unit
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {name}"


def _type(row: Row) -> str:
    return f"f32 {row.math}" if row.dtype == "f32" and row.math else row.dtype


def _marked(text: str, holds: bool) -> str:
    return text if holds else f"**{text}**"


def _table(names: Sequence[str], numbers: Sequence[str], lines: Lines) -> str:
    if not lines:
        return ""
    rule = ["---"] * len(names) + ["--:"] * len(numbers)
    body = ([*name, *cells] for name, cells in lines.items())
    return "\n".join(f"| {' | '.join(line)} |" for line in ([*names, *numbers], rule, *body))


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
    share, portable = row.check("of limit"), row.check("x portable")
    notes = [_marked(f"{row.fraction_of_limit:.2f}", share is None or share["holds"])]
    if portable:
        notes.append(_marked(f"{portable['value']:.1f}x", portable["holds"]))
    return f"{duration(row.seconds)} ({', '.join(notes)})"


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
        (row.workload.removesuffix(f" {TENFOLD}"), _type(row)): [
            _marked(f"{check['value']:.2f}", check["holds"])
        ]
        for row, check in _checked(figures, name)
    }


def _fixed_costs(figures: Figures) -> Lines:
    lines: Lines = {}
    for row, check in _checked(figures, "ns"):
        cells = lines[row.op,] = [_marked(duration(row.seconds), check["holds"]), "", ""]
        if peer := figures.peers.get(row.key):
            cells[1] = _marked(duration(peer.seconds["python"]), peer.speedup >= 1)
            cells[2] = duration(peer.seconds["eager"])
    return lines


def _peers(size: str, figures: Figures) -> str:
    lines: Lines = {
        (row.workload, _type(row)): [
            *(duration(row.seconds.get(n)) for n in ("python", "eager", "compiled", "cpp", "ggml")),
            f"{row.speedups['eager']:.1f}",
            _marked(f"{row.speedup:.2f}", row.speedup >= LEVEL),
        ]
        for row in figures.peers.values()
        if row.size == size and _is_workload(row)
    }
    times = ["lastbit", "Eager", "Compiled", "lastbit, C++", "ggml"]
    return _table(["Workload", "Type"], [*times, "x eager", "x fastest"], lines)


def _span(values: Sequence[float], form: str) -> str:
    return " to ".join(dict.fromkeys(format(pick(values), form) for pick in (min, max)))


def _limit_targets(figures: Figures) -> Lines:
    lines: Lines = {}

    def add(measure: str, name: str, form: str, keep: Callable[[Row], bool] = bool) -> None:
        checks = [check for row, check in _checked(figures, name) if keep(row)]
        if not checks:
            return
        bound = "at_most" if "at_most" in checks[0] else "at_least"
        target = f"{bound.replace('_', ' ')} {_span([check[bound] for check in checks], 'g')}"
        held = sum(check["holds"] for check in checks)
        lines[measure, target] = [
            _span([check["value"] for check in checks], form),
            _marked(f"{held} of {len(checks)}", held == len(checks)),
        ]

    share = "Large streaming rows, share of the limit"
    add(f"{share}, f32", "of limit", ".2f", lambda r: not r.is_scan and r.dtype == "f32")
    add(f"{share}, 16 bits", "of limit", ".2f", lambda r: not r.is_scan and r.dtype != "f32")
    add("Scans, share of the limit", "of limit", ".2f", lambda r: r.is_scan)
    add("f32 in a CUDA flavour, time over `portable`", "x portable", ".2f")
    add("Speedup from threads", "thread speedup", ".2f")
    add("Ten times the length, times the time", "x a tenth", ".1f")
    add("Ten times the length, more bytes of scratch", "more scratch bytes", ".0f")
    add("Fixed cost in C++, ns", "ns", ".0f")
    return lines


def _mean(values: list[float], target: float) -> str:
    if not values:
        return ""
    return _marked(f"{geometric_mean(values):.2f}", geometric_mean(values) >= target)


def _peer_summary(rows: Iterable[PeerRow]) -> list[str]:
    group = [row for row in rows if _is_workload(row)]
    behind = sum(row.speedup < LEVEL for row in group)
    return [
        _mean([row.speedups["eager"] for row in group], TIMES_EAGER),
        _mean([row.speedups["eager"] for row in group if row.is_scan], TIMES_EAGER_FOR_SCANS),
        _mean([row.speedup for row in group], TIMES_FASTEST),
        _marked(f"{behind} of {len(group)}", behind == 0),
    ]


def _peer_targets(figures: Figures) -> str:
    goals = (TIMES_EAGER, TIMES_EAGER_FOR_SCANS, TIMES_FASTEST, 0)
    lines: Lines = {("Target", ""): [str(goal) for goal in goals]}
    for target in figures.targets:
        rows = list(figures.on(target).peers.values())
        if not rows:
            continue
        portable = [row for row in rows if not row.in_cuda_flavour]
        lines[title(target), "All"] = _peer_summary(portable)
        for size in dict.fromkeys(row.size for row in rows):
            lines[title(target), f"`{size}`"] = _peer_summary(r for r in portable if r.size == size)
        at_default = (row for row in rows if row.math != "portable")
        lines[title(target), "All, f32 in its CUDA flavour"] = _peer_summary(at_default)
    return _table(["", "Rows"], ["x eager", "x eager, scans", "x fastest", "Rows behind"], lines)


def sections(figures: Figures) -> dict[str, str]:
    beside = partial(_side_by_side, figures)
    made = {
        "machine": f"Measured on {figures.machine}, beside {figures.peer_versions or 'no peer'}.",
        "limit targets": beside(["Measure", "Target"], ["range", "hold"], _limit_targets),
        "peer targets": _peer_targets(figures),
        "fixed costs": beside(["Operation"], ["C++", "Python", "`torch.add`"], _fixed_costs),
        "threads": beside(["Workload", "Type"], ["speedup"], partial(_ratios, "thread speedup")),
        "length": beside(["Workload", "Type"], ["x a tenth"], partial(_ratios, "x a tenth")),
    }
    for size in ("large", "cache", "decode"):
        made[f"{size} limits"] = _one_after_another(figures, partial(_limits, size))
        made[f"{size} peers"] = _one_after_another(figures, partial(_peers, size))
    return made


def refreshed(page: str, figures: Figures) -> str:
    made = sections(figures)
    return re.sub(
        r"<!-- ([\w ]+) -->\n.*?<!-- end -->",
        lambda mark: f"<!-- {mark[1]} -->\n\n{made[mark[1]]}\n\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )
