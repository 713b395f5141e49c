"""Compares two builds' `lastbit-bench`, row by row and in turns, and lists the slower rows.

One time proves little on a busy machine. So a row that looks slower is measured again, for more
rounds each time, and is listed only if it is slower every time. The exit status is then 1.
"""

import argparse
import re
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .native import SELECTORS, given_flags, results, row_names
from .turns import duration, in_turns, markdown, medians

SETTINGS = ("backend", "target", "threads", "time")
#: Of the first look at a row, and of each further one.
ROUNDS = (1, 3, 7)


def seconds_of(program: Path, name: str, settings: list[str]) -> float:
    """`name` is as `--list` prints it: the operation, any variant, size, dtype and any math."""
    fields = re.split(r" (large|cache|decode) ", name)
    (op, _, variant), (dtype, _, math) = fields[0].partition(" "), fields[2].partition(" ")
    row = ["--op", op, "--variant", variant, "--size", fields[1], "--dtype", dtype]
    (result,) = results(
        program, *row, *(["--math", math] if math else []), "--no-scaling", *settings
    )
    return result["seconds"]


def compare(old: Callable[[], float], new: Callable[[], float], most: float) -> tuple[float, float]:
    """The medians of the first look at which their ratio is at most `most`, or of the last."""
    for rounds in ROUNDS:
        times = medians(in_turns({"old": old, "new": new}, rounds, warm_up=False))
        if times["new"] <= most * times["old"]:
            break
    return times["old"], times["new"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.builds", description=__doc__)
    parser.add_argument("old", type=Path, help="the lastbit-bench to compare with")
    parser.add_argument("new", type=Path, help="the lastbit-bench under test")
    parser.add_argument("--percent", type=float, default=5, help="how much slower a row may be (5)")
    for name in (*SELECTORS, "math", *SETTINGS):
        parser.add_argument(f"--{name}", help="as in lastbit-bench")
    options = parser.parse_args()
    programs, most = (options.old, options.new), 1 + options.percent / 100
    settings = given_flags(options, *SETTINGS)
    old, new = (
        row_names(x, *given_flags(options, *SELECTORS, "math"), *settings) for x in programs
    )
    if not (shared := [name for name in old if name in new]):
        parser.error("expected rows that both builds have, got none")
    for name in sorted({*old} ^ {*new}):
        print(f"{name}: in the {'old' if name in old else 'new'} build only", file=sys.stderr)
    ratios, slower = [], []
    for name in shared:
        first, second = (partial(seconds_of, program, name, settings) for program in programs)
        before, after = compare(first, second, most)
        ratios.append(after / before)
        print(f"{name}: {ratios[-1]:.2f}", file=sys.stderr)
        if after > most * before:
            slower.append([name, duration(before), duration(after), f"{ratios[-1]:.2f}"])
    if slower:
        print(markdown(["Row"], ["Old", "New", "Ratio"], slower), end="\n\n")
    print(f"{len(slower)} of {len(shared)} rows are more than {options.percent:g}% slower.")
    print(f"The geometric mean of new time over old is {statistics.geometric_mean(ratios):.3f}.")
    return 1 if slower else 0


if __name__ == "__main__":
    sys.exit(main())
