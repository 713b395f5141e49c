"""Measures llama.cpp with and without lastbit, in turns, and prints a Markdown table.

It needs `tools/dev llama`, and makes the models that it lacks. Whether each target is met follows
on the standard error.
"""

import argparse
import itertools
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..native import CORES
from . import costs, models, speed
from .programs import BIN, LASTBIT, ROOT, STOCK, Engine, build_variant


def _peer(text: str) -> tuple[str, Engine]:
    name, _, command = text.partition("=")
    program, *flags = shlex.split(command) or [""]
    found = Path(shutil.which(program) or "").resolve()
    if found.name != "llama-bench" or name in costs.SIDES:
        raise argparse.ArgumentTypeError(
            f"expected a new name, '=', and a llama-bench or a link to one, got {text!r}"
        )
    return name, Engine(found.parent, tuple(flags))


def _for_avx2() -> list[tuple[str, Engine]]:
    """Of llama.cpp, only the CPU backend depends on the processor. Its default is AVX2."""
    folder = build_variant(ROOT / "tools/llama", "avx2", "ggml-cpu", "-DGGML_NATIVE=OFF")
    narrow = {"LD_PRELOAD": str(folder / "libggml-cpu.so")}
    return [
        ("stock", STOCK.having(**narrow)),
        ("lastbit", LASTBIT.having(**narrow, LASTBIT_TARGET="avx2", LASTBIT_EXTENSION="none")),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.llama", description=__doc__)
    parser.add_argument("table", choices=[*speed.COMPARISONS, "memory", "quality"])
    parser.add_argument("--model", nargs="+", choices=models.MODELS, help="in place of the table's")
    parser.add_argument("--format", nargs="+", choices=models.FORMATS, help="likewise")
    parser.add_argument("--threads", type=int, default=CORES)
    parser.add_argument("--rounds", type=int, help="of the tables of speed; the fastest counts")
    parser.add_argument(
        "--peer",
        type=_peer,
        action="append",
        default=[],
        metavar="NAME=COMMAND",
        help="another llama-bench with its flags, for the tables of a plain prefill and decoding; "
        "of several with one name the fastest counts",
    )
    options = parser.parse_args()
    if not (BIN / "llama-bench").exists():
        parser.error(f"expected llama-bench in {BIN}: run tools/dev llama")

    def rows(names: Sequence[str], formats: Sequence[str]) -> list[tuple[str, str]]:
        return list(itertools.product(options.model or names, options.format or formats))

    if options.table == "memory":
        table, verdicts = costs.memory(rows(models.MEASURED, ["Q4_K_M", "Q8_0"]), options.threads)
    elif options.table == "quality":
        if options.model:
            parser.error(f"--model: quality takes only smollm2, got {options.model[0]}")
        table, verdicts = costs.quality(rows(["smollm2"], models.FORMATS), options.threads)
    else:
        comparison = speed.COMPARISONS[options.table]
        comparison = replace(comparison, rounds=options.rounds or comparison.rounds)
        sides = _for_avx2() if options.table == "avx2" else list(costs.SIDES.items())
        sides += options.peer if comparison.takes_peers else []
        selected = rows(comparison.models, comparison.formats)
        table, verdicts = speed.compare(comparison, sides, selected, options.threads)
    print(table, flush=True)
    print(*verdicts, sep="\n", file=sys.stderr)


if __name__ == "__main__":
    main()
