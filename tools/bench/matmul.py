"""Times `lastbit.matmul` beside PyTorch's products, in turns, and prints a Markdown table.

Each product is a linear layer's, `x @ weight.T`. Times are medians.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

import lastbit

# Rows, terms and columns. With one row, the weights are larger than the caches.
SHAPES = {
    "cpu": [
        (512, 2048, 2048),
        (1, 2048, 65536),
        (4, 2048, 65536),
        (64, 576, 1536),
        (37, 1001, 515),
    ],
    "cuda": [
        (4096, 4096, 4096),
        (1, 4096, 65536),
        (1, 4096, 14336),
        (512, 2048, 2048),
        (999, 1001, 1003),
    ],
}


def seconds_on_gpu(run: Callable[[], object]) -> float:
    """Of the kernels alone: they queue up behind a wait."""
    repeats = 10
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(2_000_000)
    start.record()
    for _ in range(repeats):
        run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / repeats


def seconds_on_cpu(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def contenders(x: Tensor, weight: Tensor) -> dict[str, Callable[[], object]]:
    wide_x, wide_weight = x.float(), weight.float()
    return {
        "lastbit bf16": lambda: lastbit.matmul(x, weight.T),
        "lastbit portable": lambda: lastbit.matmul(x, weight.T, order="portable"),
        "lastbit float32": lambda: lastbit.matmul(wide_x, wide_weight.T),
        "PyTorch bf16": lambda: F.linear(x, weight),
        "PyTorch float32": lambda: F.linear(wide_x, wide_weight),
    }


def measure(shape: tuple[int, int, int], device: str, rounds: int) -> dict[str, float]:
    rows, terms, columns = shape
    x = torch.randn(rows, terms, device=device).bfloat16()
    weight = (torch.randn(columns, terms, device=device) / 50).bfloat16()
    runs = contenders(x, weight)
    # A copy of half the weights moves as many bytes as reading all of them.
    source = weight[: columns // 2]
    target = torch.empty_like(source)
    runs["moving the weights"] = lambda: target.copy_(source)
    timer = seconds_on_gpu if device == "cuda" else seconds_on_cpu
    turns = [{name: timer(run) for name, run in runs.items()} for _ in range(rounds + 1)][1:]
    return {name: statistics.median(turn[name] for turn in turns) for name in runs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=SHAPES, default="cpu")
    parser.add_argument("--target", choices=lastbit.targets())
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    for index, shape in enumerate(SHAPES[args.device]):
        with lastbit.using(target=args.target):
            times = measure(shape, args.device, args.rounds)
        if index == 0:
            print("| Rows, terms, columns |", " | ".join(times), "| G products/s |")
            print("|---|" + "--:|" * (len(times) + 1))
        cells = [f"{1000 * seconds:.3g} ms" for seconds in times.values()]
        rate = math.prod(shape) / times["lastbit bf16"] / 1e9
        print(f"| {', '.join(map(str, shape))} |", " | ".join(cells), f"| {rate:.0f} |")


if __name__ == "__main__":
    main()
