"""Measures lastbit against its limits and its peers, and rewrites the tables and the chart.

A selection refreshes only its own rows, so a long run can be taken in parts.
"""

import argparse
import importlib
import os
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

from .. import pages
from ..native import CORES, SELECTORS, describe_processor, given_flags, results, row_names
from ..turns import duration
from .rows import Figures, LimitRow, Settings

STEPS = ("prepare", "limits", "peers", "page")
OPTIONAL_PEERS = ("compiled", "ggml", "onnxruntime")
#: PyTorch and its libraries read these once, when they load.
TORCH_ON_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/dev peers", description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="default: build")
    parser.add_argument("--output", type=Path, help="a folder; default: BUILD/performance")
    parser.add_argument(
        "--steps",
        nargs="+",
        choices=STEPS,
        default=STEPS[1:],
        help="prepare compiles and verifies the peers without timing them; default: the others",
    )
    for name in SELECTORS:
        parser.add_argument(f"--{name}", help="selects rows, as in lastbit-bench")
    parser.add_argument("--target", help="default: the best, and after avx512 also avx2")
    parser.add_argument(
        "--without", nargs="+", choices=OPTIONAL_PEERS, default=(), help="peers to leave out"
    )
    parser.add_argument("--threads", type=int, default=CORES)
    parser.add_argument("--time", type=float, default=0.5, help="seconds for a large row")
    arguments = parser.parse_args()
    arguments.output = arguments.output or arguments.build / "performance"
    return arguments


def bench(arguments: argparse.Namespace, *selectors: str) -> list[str]:
    """The command line of lastbit-bench."""
    flags = given_flags(arguments, "threads", "time", "target", *selectors)
    return [str(arguments.build / "bin/lastbit-bench"), *flags]


def default_targets(arguments: argparse.Namespace) -> list[str]:
    row = results(*bench(arguments), "--variant", "fixed cost", "--dtype", "bf16")[0]
    if not row["target"]:
        raise RuntimeError("this build has no SIMD target for this machine")
    return ["avx512", "avx2"] if row["target"] == "avx512" else [row["target"]]


def measure_limits(arguments: argparse.Namespace, figures: Figures) -> None:
    for result in results(*bench(arguments, *SELECTORS)):
        result["math"] = result["math"] or ""
        row = LimitRow(*(result[field.name] for field in fields(LimitRow)))
        figures.limits[row.key] = row
        share = f", {row.fraction_of_limit:.2f} of the limit" if row.fraction_of_limit else ""
        print(f"{row.target} {row.name}: {duration(row.seconds)}{share}", flush=True)


def load_comparison(arguments: argparse.Namespace) -> Any:
    if arguments.target == "avx2":
        # Inductor's cache does not tell vector widths apart, and would hand back wrong code.
        caches = Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", arguments.build))
        cache = caches.resolve() / "inductor-avx2"
        os.environ.update(TORCH_ON_AVX2, TORCHINDUCTOR_CACHE_DIR=str(cache))
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # No workers beside the timing.
    sys.path.insert(0, str(arguments.build / "python"))
    importlib.import_module("torch")  # First, so that every contender shares its OpenMP.
    return importlib.import_module(".compare", __package__)


def measure_peers(arguments: argparse.Namespace, figures: Figures, seconds: float | None) -> None:
    names = row_names(*bench(arguments, *SELECTORS))
    comparison = load_comparison(arguments)
    peers = [peer for peer in OPTIONAL_PEERS if peer not in arguments.without]
    settings = Settings(arguments.target, arguments.threads, peers, seconds)
    for row in comparison.compare(names, settings):
        figures.peers[row.key] = row
        figures.peer_versions = comparison.versions(settings)
        times = ", ".join(f"{who} {duration(seconds)}" for who, seconds in row.seconds.items())
        outcome = f"{row.speedup:.2f}x {row.fastest_peer} ({times})"
        print(f"{row.target} {row.name}: {outcome}", flush=True)


def measure(arguments: argparse.Namespace, data: Path) -> None:
    machine = describe_processor(arguments.threads)
    if "prepare" in arguments.steps:
        measure_peers(arguments, Figures(machine), seconds=None)
    if not {"limits", "peers"} & set(arguments.steps):
        return
    figures = Figures.load(data) if data.exists() else Figures(machine)
    if figures.machine != machine:
        raise RuntimeError(
            f"{data} is from {figures.machine}, not {machine}: "
            "choose another --output, or delete the file"
        )
    names = row_names(*bench(arguments))
    try:
        if "limits" in arguments.steps:
            measure_limits(arguments, figures)
        if "peers" in arguments.steps:
            measure_peers(arguments, figures, arguments.time)
    finally:
        figures.put_in_order(names)
        figures.save(data)


def write_page(figures: Figures, output: Path) -> None:
    from . import chart  # Only now: the other steps need no matplotlib.

    chart.draw(figures, output / "performance.svg")
    if output.resolve() == pages.ROOT / "docs":
        return pages.rewrite()
    rows, summary = pages.EVERY_ROW, pages.ROOT / "docs/performance.md"
    for name, page in (("performance.md", summary), ("performance-rows.md", rows)):
        (output / name).write_text(pages.refreshed(page.read_text(), figures))
    print(f"Wrote {output / 'performance.md'}, its rows and its chart.")


def run(arguments: argparse.Namespace) -> None:
    arguments.output.mkdir(parents=True, exist_ok=True)
    data = arguments.output / "performance.json"
    if arguments.target:
        measure(arguments, data)
    elif steps := [step for step in arguments.steps if step != "page"]:
        for target in default_targets(arguments):  # A process each, for PyTorch's sake.
            again = [sys.executable, "-m", __package__, *sys.argv[1:]]
            subprocess.run([*again, "--target", target, "--steps", *steps], check=True)
    if "page" in arguments.steps:
        write_page(Figures.load(data), arguments.output)


def main() -> int:
    try:
        run(parse_arguments())
    except subprocess.CalledProcessError as error:
        return error.returncode
    except (FileNotFoundError, ModuleNotFoundError) as error:
        print(
            f"peers: {error}; docs/performance.md says what to build and install", file=sys.stderr
        )
        return 2
    except RuntimeError as error:
        print(f"peers: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
