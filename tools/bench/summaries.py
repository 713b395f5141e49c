"""Sums up runs of the `lastbit-bench` on the path as Markdown tables.

Further flags go to lastbit-bench.
"""

import argparse
import json
import statistics
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from .native import CORES, results
from .peers.rows import title
from .turns import duration, markdown

bench = partial(results, "lastbit-bench")
#: Its first large row stands for an operation.
THREADED = """swiglu residual rms_rope fused_rms_norm causal_conv1d causal_conv1d_backward
gated_delta_rule mamba3_siso selective_scan matmul""".split()
DTYPES = ("bf16", "f16", "f32")


def awkward(flags: list[str]) -> str:
    rows = []
    for target in json.loads(subprocess.check_output(["lastbit", "info", "--json"]))["targets"]:
        ratios = [
            x["ratio"] for x in bench("--awkward", "--seed", "12", "--target", target, *flags)
        ]
        median, above = statistics.median(ratios), sum(ratio > 3 for ratio in ratios)
        rows.append(
            [title(target), f"{median:.1f}", f"{above} of {len(ratios)}", f"{max(ratios):.1f}"]
        )
    return markdown(["Instruction set"], ["Median ratio", "Calls above 3", "Worst ratio"], rows)


def _workloads(device: str) -> list[dict[str, Any]]:
    text = Path(__file__).with_name("workloads.jsonc").read_text()
    return json.loads(text.partition("\n")[2])[device]


def threads(flags: list[str]) -> str:
    counts = [2**power for power in range(CORES.bit_length())]
    rows = []
    for op in (op for op in THREADED if "--op" not in flags or op in flags):
        variant = next(x["variant"] for x in _workloads("cpu") if x["op"] == op)
        row = ["--variant", variant, "--size", "large", "--dtype", "bf16", "--no-scaling", *flags]
        row += [] if "--op" in flags else ["--op", op]
        one, *more = runs = [bench(*row, "--threads", str(count))[0] for count in counts]
        speedups = [f"{one['seconds'] / run['seconds']:.1f}" for run in more]
        share = f"{runs[-1]['fraction_of_limit']:.2f}"
        rows.append([f"{op} {variant}".strip(), duration(one["seconds"]), *speedups, share])
    numbers = ["1 thread", *map(str, counts[1:]), f"Share of the limit on {counts[-1]}"]
    return markdown(["Workload"], numbers, rows)


def cuda(size: str, flags: list[str]) -> str:
    workloads = {(x["op"], x["variant"]): x for x in _workloads("gpu") if x["size"] == size}
    lines: dict[tuple[str, str], dict[str, str]] = {}
    for row in bench("--backend", "cuda", "--size", size, *flags):
        workload = workloads[row["op"], row["variant"]]
        math = row["math"] if row["math"] != workload["default_math"].get(row["dtype"]) else ""
        name = ", ".join(filter(None, [f"`{row['op']}`", row["variant"], math]))
        sizes = " ".join(map("".join, workload["sizes"]))
        share = f" ({row['fraction_of_limit']:.2f})" if row["fraction_of_limit"] else ""
        lines.setdefault((name, sizes), {})[row["dtype"]] = duration(row["seconds"]) + share
    dtypes = [dtype for dtype in DTYPES if any(dtype in cells for cells in lines.values())]
    rows = ([*names, *(cells.get(x, "") for x in dtypes)] for names, cells in lines.items())
    return markdown(["Workload", "Sizes"], dtypes, rows)


def main() -> None:
    tables: dict[str, Callable[[list[str]], str]] = {
        "awkward": awkward,
        "threads": threads,
        "cuda": partial(cuda, "large"),
        "cuda-decoding": partial(cuda, "decode"),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    options, flags = parser.parse_known_args()
    print(tables[options.table](flags))


if __name__ == "__main__":
    main()
