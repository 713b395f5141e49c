"""A folder of recordings: writing one on a GPU, and recomputing one under `as_gpu`."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tools.recorder import models
from tools.recorder.calls import DTYPES, Call, call, digest_of, name_of
from tools.recorder.expressions import expressions
from tools.recorder.operators import operators

import lastbit

EXPRESSIONS, OPERATORS = "expressions.safetensors", "operators.json"
_BATCH, _LENGTH = 1, 24


def _by_key(calls: Callable[[torch.dtype], dict[str, Call]]) -> Iterator[tuple[str, Call]]:
    for dtype in DTYPES:
        yield from ((f"{name}.{name_of(dtype)}", one) for name, one in calls(dtype).items())


def record(folder: Path, families: list[str], salt: str) -> None:
    """Stock PyTorch, on the current CUDA device."""
    versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
    origin = {"origin": f"{torch.cuda.get_device_name()}, {versions}"}
    folder.mkdir(parents=True, exist_ok=True)
    results = {key: one.on("cuda").contiguous() for key, one in _by_key(expressions)}
    save_file(results, folder / EXPRESSIONS, origin)
    digests = {key: digest_of(one.on("cuda")) for key, one in _by_key(operators)}
    (folder / OPERATORS).write_text(json.dumps(origin | {"digests": digests}, indent=0) + "\n")
    for family in families:
        config = models.CONFIGS[family]
        described = origin | {"family": family, "config": json.dumps(config), "salt": salt}
        tokens = models.tokens(_BATCH, _LENGTH, config["vocab_size"]).cuda()
        for dtype in (torch.bfloat16, torch.float16):
            logits = models.build(family, config, dtype, salt).cuda()(tokens).logits
            save_file(
                {"logits": logits}, folder / f"{family}-{name_of(dtype)}.safetensors", described
            )


def _model_call(path: Path) -> tuple[Call, str]:
    with safe_open(path, "pt") as file:
        described, logits = file.metadata(), file.get_tensor("logits")
    dtype = getattr(torch, path.stem.rpartition("-")[2])
    config = json.loads(described["config"])
    model = models.build(described["family"], config, dtype, described.get("salt", ""))
    tokens = models.tokens(*logits.shape)
    return call(lambda tokens: model.to(tokens.device)(tokens).logits, tokens), digest_of(logits)


def recorded_calls(path: Path) -> Iterator[tuple[str, Call, str]]:
    """The name, the call and the digest of each result in one file."""
    if path.name == OPERATORS:
        calls, digests = dict(_by_key(operators)), json.loads(path.read_text())["digests"]
        yield from ((key, calls[key], digest) for key, digest in digests.items())
    elif path.name == EXPRESSIONS:
        calls = dict(_by_key(expressions))
        yield from ((key, calls[key], digest_of(y)) for key, y in load_file(path).items())
    else:
        yield (path.stem, *_model_call(path))


class Outcome(NamedTuple):
    name: str
    is_same: bool
    outside: list[str]


def recompute(path: Path, device: str) -> Iterator[Outcome]:
    for name, one, digest in recorded_calls(path):
        with lastbit.as_gpu() as report:
            result = one.on(device)
        yield Outcome(name, digest_of(result) == digest, [*report.outside])
