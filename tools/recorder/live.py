"""What the live comparisons with this machine's GPU share: drawn lengths, and the command."""

import argparse
import collections
import itertools
import json
import random
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from tools.recorder.order_cases import Case

import lastbit


def length_near(draw: random.Random, edges: tuple[int, ...], most: int) -> int:
    if draw.random() < 0.6 and edges[0] < most:
        edge = draw.choice([x for x in edges if x < most])
        return max(1, edge + draw.choice([-8, -4, -1, -1, 0, 0, 0, 1, 1, 4, 8]))
    return max(1, int(most ** draw.random()))


def main(
    module: str,
    description: str | None,
    drawn_cases: Callable[[int], Iterator[Case]],
    compare: Callable[[Case, list[str]], dict[str, Any]],
) -> int:
    """`compare` gives the devices that a case `differs_on`, or nothing if PyTorch refuses it."""
    parser = argparse.ArgumentParser(f"python -m tools.recorder.{module}", description=description)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--all", action="store_true", help="print the calls that agree too")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("expected a GPU that PyTorch can use, found none")
    devices = ["cpu"] + ["cuda"] * ("cuda" in lastbit.backends())
    counts: collections.Counter[str] = collections.Counter()
    end = time.monotonic() + args.seconds
    for case in itertools.takewhile(lambda _: time.monotonic() < end, drawn_cases(args.seed)):
        found = compare(case, devices)
        verdict = "refused" if not found else "different" if found["differs_on"] else "same"
        counts[f"{found.get('kind') or case.get('op', 'call')} {verdict}"] += 1
        if verdict == "different" or (found and args.all):
            print(json.dumps(case | found, separators=(",", ":")), flush=True)
    print(f"On {' and '.join(devices)}: {dict(sorted(counts.items()))}", file=sys.stderr)
    return int(any(key.endswith("different") for key in counts))
