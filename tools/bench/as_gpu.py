"""Times a real checkpoint under `lastbit.as_gpu` and without it, and prints a Markdown table.

The sides take turns, and the median is reported. Run it as `python -m tools.bench.as_gpu`.
"""

import argparse
import contextlib
from functools import partial
from statistics import median
from typing import Any

import torch
import transformers

import lastbit

from .models import VERSIONS, generate
from .turns import in_turns, markdown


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
    runs = {
        name: partial(generate, x, tokens, options.prompt, mode)
        for name, (x, mode) in sides.items()
    }
    rows = []
    for name, rounds in in_turns(runs, options.rounds).items():
        prefill = median(run.seconds[0][0] for run in rounds)
        step = median(whole for run in rounds for whole, _ in run.seconds[1:])
        rows.append([name, f"{options.prompt / prefill:.0f}", f"{1 / step:.1f}"])
    print(VERSIONS, markdown(["Mode"], ["Prefill", "Decoding"], rows), sep="\n\n")


if __name__ == "__main__":
    main()
