"""python -m tools.mutants runs Triton kernels and their mutants, and counts each judge's verdicts.

It needs a GPU, or TRITON_INTERPRET=1 with `--device cpu --dtypes f16`.
"""

import argparse
import collections
import multiprocessing
import pickle
import random
import sys
import time
from pathlib import Path

import torch

from .mutations import mutants
from .subjects import SUBJECTS
from .trials import Outcome, Trial, run

_TARGET = 0.95
_COLUMNS = {
    "right": "Right kernels' runs",
    "right pass": "pass",
    "right close": "pass `assert_close`",
    "wrong": "Mutants that change a bit",
    "wrong fail": "fail",
    "wrong far": "fail `assert_close`",
    "same": "Mutants that change none",
    "invalid": "Do not compile",
}
Results = list[tuple[Trial, list[Outcome] | str]]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=[*SUBJECTS])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtypes", default="bf16,f16,f32", help="mutants get the first")
    parser.add_argument("--seeds", type=int, default=10, help="for each right kernel")
    parser.add_argument("--mutants", type=int, help="the most for each kernel, drawn at random")
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--seconds", type=float, default=3600, help="count what is done by then")
    parser.add_argument("--keep", type=Path, help="a pickle of the misjudged kernels' outputs")
    return parser.parse_args()


def _trials(options: argparse.Namespace) -> list[Trial]:
    dtypes, right, wrong = options.dtypes.split(","), [], []
    shuffler = random.Random(0)
    for op in options.ops:
        kernel, *others = mutants(op)
        right += [Trial(op, kernel, x, range(options.seeds), options.device) for x in dtypes]
        shuffler.shuffle(others)
        wrong += [
            Trial(op, x, dtypes[0], range(1), options.device) for x in others[: options.mutants]
        ]
    shuffler.shuffle(wrong)
    return right[::-1] + wrong


def _run_all(trials: list[Trial], jobs: int, seconds: float) -> Results:
    end, results = time.monotonic() + seconds, []
    with multiprocessing.get_context("fork").Pool(jobs, torch.set_num_threads, [1]) as pool:
        running = pool.imap_unordered(run, trials)
        try:
            for _ in trials:
                results.append(running.next(max(end - time.monotonic(), 0)))
        except multiprocessing.TimeoutError:
            print(f"Time ran out after {len(results)} of {len(trials)} kernels.")
    return results


def _kind(trial: Trial, outcome: Outcome, kernel: Outcome) -> str:
    if not trial.mutant.change:
        return "right"
    return "same" if outcome.bits == kernel.bits else "wrong"


def _count(results: Results) -> tuple[dict[str, collections.Counter[str]], Results]:
    """The counts for each kernel, and the results that lastbit misjudges, which are printed."""
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    misses: Results = []
    kernels = {(t.op, t.dtype): x for t, x in results if not t.mutant.change}
    for trial, outcomes in results:
        own, kernel = counts[trial.op], kernels.get((trial.op, trial.dtype), "")
        if isinstance(outcomes, str) or isinstance(kernel, str):
            own["invalid" if trial.mutant.change else "right"] += 1
            if not trial.mutant.change:
                print(f"{trial.op} in {trial.dtype} does not run: {outcomes}")
            continue
        for outcome in outcomes:
            kind = _kind(trial, outcome, kernel[0])
            own[kind] += 1
            own[f"{kind} {'fail' if outcome.refusal else 'pass'}"] += 1
            own[f"{kind} {'close' if outcome.is_close else 'far'}"] += 1
            if bool(outcome.refusal) != (kind == "wrong"):
                label = trial.mutant.change or trial.dtype
                print(f"{trial.op}, {label}: {outcome.refusal or 'passes'}")
                misses.append((trial, [outcome]))
    return counts, misses


def main() -> int:
    options = _arguments()
    counts, misses = _count(_run_all(_trials(options), options.jobs, options.seconds))
    total = sum(counts.values(), collections.Counter[str]())
    print("\n| Kernel |", " | ".join(_COLUMNS.values()), "|\n|---|" + "--:|" * len(_COLUMNS))
    for name, row in [*sorted(counts.items()), ("All", total)]:
        print(f"| {name} |", " | ".join(str(row[key]) for key in _COLUMNS), "|")
    if options.keep:
        kept = [(t.op, t.dtype, t.mutant.change, vars(x[0])) for t, x in misses]
        options.keep.write_bytes(pickle.dumps(kept))
    passes = total["right pass"] == total["right"] > 0
    return 0 if passes and total["wrong fail"] >= _TARGET * total["wrong"] else 1


sys.exit(main())
