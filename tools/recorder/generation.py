"""Greedy `generate` at the widths of real models, with default attention and drawn weights.

`generate.json` has a digest of each step's logits, under `FAMILY DTYPE BATCH LENGTH PADDING`.
"""

import functools
import math
from typing import Any

import torch
from tools.recorder import models
from tools.recorder.calls import digest_of
from tools.recorder.draws import bell
from torch import Tensor
from transformers.initialization import no_init_weights

FILE = "generate.json"
STEPS = 4
_PERIOD = 1_000_003  # Larger weights repeat, so that they are quick to make.


def _sizes(width: int, inner: int, heads: int, key_heads: int, words: int) -> dict[str, Any]:
    return {
        "hidden_size": width,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "vocab_size": words,
        "num_hidden_layers": 2,
        "pad_token_id": 0,
    }


CONFIGS: dict[str, dict[str, Any]] = {
    "gemma3_text": _sizes(1152, 6912, 4, 1, 262144) | {"head_dim": 256},  # Gemma 3 1B
    "gpt_neox": _sizes(1024, 4096, 16, 16, 50304),  # Pythia 410M
    "llama": _sizes(2048, 8192, 32, 8, 128256),  # Llama 3.2 1B
    "mistral": _sizes(4096, 14336, 32, 8, 32000) | {"num_hidden_layers": 1, "sliding_window": 24},
    "olmo2": _sizes(2048, 8192, 16, 16, 100352),  # OLMo 2 1B
    "phi3": _sizes(3072, 8192, 32, 32, 32064),  # Phi-3 mini
    "qwen2": _sizes(896, 4864, 14, 2, 151936),  # Qwen2.5 0.5B
    "qwen3": _sizes(1024, 3072, 16, 8, 151936) | {"head_dim": 128},  # Qwen3 0.6B
}
# Each dtype's batch sizes, prompt lengths, and by how many tokens each next prompt is shorter.
_RUNS = {
    "bfloat16": [(1, 13, 0), (1, 254, 0), (3, 33, 5), (5, 9, 0), (8, 12, 1)],
    "float16": [(2, 62, 0), (4, 17, 3), (6, 5, 0), (7, 8, 1)],
}


def runs_of(family: str) -> list[str]:
    return [
        " ".join(map(str, (family, dtype, *sizes))) for dtype in _RUNS for sizes in _RUNS[dtype]
    ]


def _weight(name: str, shape: torch.Size, dtype: torch.dtype) -> Tensor:
    if len(shape) == 1:
        return models.weight(name, shape, dtype)
    count = math.prod(shape)
    values = (bell(name, min(count, _PERIOD)) / 32).to(dtype)
    return values.repeat(-(-count // _PERIOD))[:count].view(shape)


@functools.lru_cache(maxsize=1)
def _model(family: str, dtype: str, salt: str, device: str) -> Any:
    with no_init_weights():
        model = models.build(family, CONFIGS[family], getattr(torch, dtype), salt, "sdpa", _weight)
    return model.to(device)


def greedy_logits(model: Any, prompts: Tensor, mask: Tensor, steps: int, **options: Any) -> Tensor:
    """`[steps, batch, vocabulary]`"""
    output = model.generate(
        prompts,
        attention_mask=mask,
        max_new_tokens=steps,
        do_sample=False,
        eos_token_id=None,
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    )
    return torch.stack(output.logits)


def prepared(run: str, salt: str, device: str) -> functools.partial[list[str]]:
    """A function that makes the run, and returns its digests."""
    family, dtype, *sizes = run.split()
    batch, length, padding = map(int, sizes)
    prompts = models.tokens(batch, length, CONFIGS[family]["vocab_size"])
    mask = (torch.arange(length) >= torch.arange(batch)[:, None] * padding).long()
    model = _model(family, dtype, salt, device)
    return functools.partial(_digests, model, prompts.to(device), mask.to(device))


def _digests(model: Any, prompts: Tensor, mask: Tensor) -> list[str]:
    return [digest_of(logits) for logits in greedy_logits(model, prompts, mask, STEPS)]
