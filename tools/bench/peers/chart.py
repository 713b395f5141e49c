"""One dot for each row: how many times as fast as the fastest peer lastbit is."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .rows import FIXED_COST, Figures, PeerRow, title

PANELS = {"large": "Large", "cache": "Within L2", "decode": "Decoding"}
#: A marker, a colour that colour-blind readers can tell apart, and a fill.
SERIES = {
    "bf16": ("o", "#0072B2", "full"),
    "f16": ("s", "#009E73", "full"),
    "f32": ("D", "#D55E00", "full"),
    "f32 with a GPU's exact math, which no peer has": ("D", "#D55E00", "none"),
}
#: Labels would touch at every power of two, so the others have only a line.
TICKS = tuple(4.0**power for power in range(-4, 5))


def _series(row: PeerRow) -> str:
    return list(SERIES)[-1] if row.in_cuda_flavour else row.dtype


def _draw_panel(axes: Axes, rows: list[PeerRow], workloads: list[str]) -> None:
    for place, (label, (marker, colour, fill)) in enumerate(SERIES.items()):
        mine = [row for row in rows if _series(row) == label]
        heights = [workloads.index(row.workload) + 0.17 * (place - 1.5) for row in mine]
        (dots,) = axes.plot([row.speedup for row in mine], heights, marker, ms=4.5, color=colour)
        dots.set(label=label, fillstyle=fill)
    for height in range(0, len(workloads), 2):
        axes.axhspan(height - 0.5, height + 0.5, color="#F2F2F2", linewidth=0, zorder=0)
    axes.axvline(1, color="black", linewidth=1, zorder=1.9)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}x" if tick >= 1 else f"1/{1 / tick:g}" for tick in TICKS])
    axes.set_xticks([2 * tick for tick in TICKS], [""] * len(TICKS), minor=True)
    axes.grid(axis="x", which="both", color="#D8D8D8", linewidth=0.6)
    axes.tick_params(which="both", length=0)
    axes.spines[:].set_visible(False)


def draw(figures: Figures, path: Path) -> None:
    target = figures.targets[0]
    rows = [row for row in figures.on(target).peers.values() if row.variant != FIXED_COST]
    if not rows:
        return
    workloads = list(dict.fromkeys(row.workload for row in rows))
    speedups = [1, *(row.speedup for row in rows)]
    with mpl.rc_context({"font.size": 9, "svg.hashsalt": "lastbit"}):
        figure = Figure(figsize=(9.5, 1.4 + 0.26 * len(workloads)), layout="constrained")
        panels = figure.subplots(1, len(PANELS), sharey=True)
        for axes, (size, heading) in zip(panels, PANELS.items(), strict=True):
            _draw_panel(axes, [row for row in rows if row.size == size], workloads)
            axes.set(title=heading, xlim=(min(speedups) / 1.3, max(speedups) * 1.3))
        panels[0].set_yticks(range(len(workloads)), workloads)
        panels[0].set_ylim(len(workloads) - 0.5, -0.5)
        figure.suptitle(
            f"lastbit's speed over its fastest peer, with {figures.peer_versions}\n"
            f"{figures.machine}, {title(target)}; left of the black line is a loss",
            fontsize=10,
        )
        handles, labels = panels[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside lower center", ncols=len(SERIES), frameon=False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
