"""Times a real checkpoint under `lastbit.as_gpu` and without it, and prints a Markdown table.

The sides take turns, and the median is reported. Run it as `python -m tools.bench.as_gpu`.
"""

import argparse
import contextlib
import statistics
from typing import Any

import torch
import transformers

import lastbit

from .models import generate


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", type=int, default=256, help="tokens of the prefill")
    parser.add_argument("--steps", type=int, default=16, help="tokens to decode")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    narrow, wide = (
        transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype)
        for dtype in (torch.bfloat16, torch.float32)
    )
    sides: dict[str, tuple[Any, Any]] = {
        "bf16 under `as_gpu`": (narrow, lastbit.as_gpu),
        "Stock bf16": (narrow, contextlib.nullcontext),
        "Stock float32": (wide, contextlib.nullcontext),
    }
    torch.manual_seed(0)
    tokens = torch.randint(narrow.config.vocab_size, (1, options.prompt + options.steps))
    seconds: dict[str, list[tuple[float, float]]] = {name: [] for name in sides}
    for _ in range(options.rounds + 1):
        for name, (model, mode) in sides.items():
            with mode():
                prefill, *steps = (x[0] for x in generate(model, tokens, options.prompt).seconds)
            seconds[name].append((prefill, statistics.median(steps)))
    print(f"Tokens a second on {torch.get_num_threads()} threads, with PyTorch {torch.__version__}")
    print("\n| | Prefill | Decoding |\n|---|--:|--:|")
    for name, rounds in seconds.items():
        prefill, step = map(statistics.median, zip(*rounds[1:], strict=True))  # The first warms up.
        print(f"| {name} | {options.prompt / prefill:.0f} | {1 / step:.1f} |")


if __name__ == "__main__":
    main()
