"""Times transformers models on the CPU, with and without lastbit, and prints a Markdown table.

The models have the layers of a released checkpoint, random weights, and fewer layers and a smaller
vocabulary unless --whole is given. The two sides take turns, and the lower quartile of the times
is reported. The ceiling is the ratio if only the stock model's `F.linear` and attention took time.
"""

import argparse
import contextlib
import dataclasses
import inspect
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
import transformers

import lastbit

from .turns import in_turns, markdown


@dataclasses.dataclass(frozen=True)
class Shape:
    family: str
    config: dict[str, Any]
    pattern: tuple[str, ...]  # The kinds of layer that repeat.
    layers: int
    vocabulary: int


VERSIONS = f"With PyTorch {torch.__version__} and transformers {transformers.__version__}"
PRODUCTS = ("linear", "scaled_dot_product_attention")
_DELTA_RULE = {
    "head_dim": 256,
    "num_key_value_heads": 2,
    "linear_num_key_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}
_LINEAR = "linear_attention"
SHAPES = {
    "Mamba-130M": Shape("mamba", {"hidden_size": 768, "state_size": 16}, (_LINEAR,) * 4, 24, 50280),
    "Mamba-2-130M": Shape(
        "mamba2",
        {"hidden_size": 768, "num_heads": 24, "head_dim": 64, "n_groups": 1, "state_size": 128},
        (_LINEAR,) * 4,
        24,
        50288,
    ),
    "LFM2-350M": Shape(
        "lfm2",
        {
            "hidden_size": 1024,
            "intermediate_size": 6656,
            "num_attention_heads": 16,
            "num_key_value_heads": 8,
        },
        ("conv", "conv", "full_attention"),
        16,
        65536,
    ),
    "Qwen3.5-0.8B": Shape(
        "qwen3_5_text",
        _DELTA_RULE
        | {
            "hidden_size": 1024,
            "intermediate_size": 3584,
            "num_attention_heads": 8,
            "linear_num_value_heads": 16,
        },
        (_LINEAR,) * 3 + ("full_attention",),
        24,
        248320,
    ),
    # With a dense MLP in place of its experts, and a small attention layer.
    "Kimi Linear": Shape(
        "kimi_linear",
        {
            "intermediate_size": 1024,
            "mlp_layer_types": ["dense"] * 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 4,
            "pad_token_id": 0,
        },
        (_LINEAR, "full_attention"),
        2,
        163840,
    ),
}


def make_model(shape: Shape, dtype: torch.dtype, whole: bool) -> Any:
    layers = shape.layers if whole else len(shape.pattern)
    options = {"num_hidden_layers": layers, "vocab_size": shape.vocabulary if whole else 1024}
    config = shape.config | options
    if len(set(shape.pattern)) > 1:
        config["layer_types"] = list(shape.pattern * layers)[:layers]
    configured = transformers.AutoConfig.for_model(shape.family, **config)
    return transformers.AutoModelForCausalLM.from_config(configured, dtype=dtype).eval()


def lower_quartile(seconds: list[float]) -> float:
    return sorted(seconds)[len(seconds) // 4]


@dataclasses.dataclass
class Stopwatch:
    seconds: float = 0

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            result = function(*args, **kwargs)
            self.seconds += time.perf_counter() - start
            return result

        return timed


@dataclasses.dataclass
class Run:
    logits: torch.Tensor
    # For the prefill and then for each step: all its seconds, and those in products.
    seconds: list[tuple[float, float]]


def generate(model: Any, tokens: torch.Tensor, prompt: int, mode: Callable[[], Any]) -> Run:
    """Within the context manager that `mode` makes."""
    taken = inspect.signature(model.forward).parameters
    name = next(name for name in ("cache", "cache_params", "past_key_values") if name in taken)
    options = {name: transformers.DynamicCache(config=model.config), "logits_to_keep": 1}
    seconds = []
    with mode():
        for part in (tokens[:, :prompt], *tokens[:, prompt:].split(1, dim=1)):
            whole, products = Stopwatch(), Stopwatch()
            timed: dict[str, Any] = {x: products.around(getattr(F, x)) for x in PRODUCTS}
            with mock.patch.multiple(F, **timed):
                logits = whole.around(model)(part, use_cache=True, **options).logits
            seconds.append((whole.seconds, products.seconds))
    return Run(logits.float(), seconds)


@torch.inference_mode()
def measure(model: Any, prompt: int, steps: int, rounds: int) -> list[str]:
    tokens = torch.randint(1024, (1, prompt + steps))
    run = partial(generate, model, tokens, prompt)
    patch = partial(lastbit.transformers.patch, model)
    runs = in_turns(
        {False: partial(run, contextlib.nullcontext), True: partial(run, patch)}, rounds
    )
    expected, logits = runs[False][0].logits, runs[True][0].logits
    error = float((logits - expected).norm() / expected.norm())
    if not error < (1e-4 if model.dtype == torch.float32 else 0.1):
        raise SystemExit(f"the logits differ from the stock model's by {error:.2g}")
    cells = []
    for calls, count in ((slice(1), prompt), (slice(1, None), 1)):
        stock, ours, ceiling = (
            count / lower_quartile([x[part] for one in runs[side] for x in one.seconds[calls]])
            for side, part in ((False, 0), (True, 0), (False, 1))
        )
        cells += [f"{stock:.0f}", f"{ours:.0f}", f"{ours / stock:.2f}", f"{ceiling / stock:.1f}"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", choices=SHAPES, default=list(SHAPES))
    dtypes = ["float32", "bfloat16"]
    parser.add_argument("--dtype", nargs="+", choices=dtypes, default=dtypes)
    parser.add_argument("--prompt", type=int, default=512, help="tokens of the prefill")
    parser.add_argument("--steps", type=int, default=16, help="tokens to decode")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--whole", action="store_true", help="every layer and the whole vocabulary")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    rows = []
    for name in options.model:
        for dtype in options.dtype:
            model = make_model(SHAPES[name], getattr(torch, dtype), options.whole)
            cells = measure(model, options.prompt, options.steps, options.rounds)
            rows.append([name, dtype, str(model.config.num_hidden_layers), *cells])
    numbers = [
        x for phase in ("Prefill", "Decoding") for x in (phase, "patched", "ratio", "ceiling")
    ]
    print(VERSIONS, markdown(["Layers as in", "Type"], ["Layers", *numbers], rows), sep="\n\n")


if __name__ == "__main__":
    main()
