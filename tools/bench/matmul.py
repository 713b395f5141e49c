"""Times `lastbit.matmul` beside PyTorch's products, in turns, and prints a Markdown table.

Each product is a linear layer's, `x @ weight.T`. Times are medians.
"""

import argparse
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import lastbit

from .turns import duration, in_turns, markdown, medians, timed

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


def contenders(x: Tensor, weight: Tensor) -> dict[str, Callable[[], object]]:
    wide_x, wide_weight = x.float(), weight.float()
    return {
        "bf16, the GPU's order": lambda: lastbit.matmul(x, weight.T),
        "bf16, `portable`": lambda: lastbit.matmul(x, weight.T, order="portable"),
        "f32": lambda: lastbit.matmul(wide_x, wide_weight.T),
        "PyTorch bf16": lambda: F.linear(x, weight),
        "PyTorch f32": lambda: F.linear(wide_x, wide_weight),
    }


def measure(shape: tuple[int, int, int], device: str, rounds: int) -> dict[str, float]:
    rows, terms, columns = shape
    x = torch.randn(rows, terms, device=device).bfloat16()
    weight = (torch.randn(columns, terms, device=device) / 50).bfloat16()
    runs = contenders(x, weight)
    # A copy of half the weights moves as many bytes as reading all of them.
    source = weight[: columns // 2]
    target = torch.empty_like(source)
    runs["Moving the weights"] = lambda: target.copy_(source)
    on_gpu = device == "cuda"
    timers = {name: partial(seconds_on_gpu, x) if on_gpu else timed(x) for name, x in runs.items()}
    return medians(in_turns(timers, rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=SHAPES, default="cpu")
    parser.add_argument("--target", choices=lastbit.targets())
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--shape", type=int, nargs=3, help="rows, terms and columns of one product")
    args = parser.parse_args()
    rows = []
    for shape in [args.shape] if args.shape else SHAPES[args.device]:
        with lastbit.using(target=args.target):
            times = measure(shape, args.device, args.rounds)
        rows.append([", ".join(map(str, shape)), *map(duration, times.values())])
    print(f"With PyTorch {torch.__version__}\n")
    print(markdown(["Rows, terms, columns"], [*times], rows))


if __name__ == "__main__":
    main()
