"""Recomputes a recording under `as_gpu`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file
from tools.recorder import generation, models
from tools.recorder.calls import Call, call, digest_of
from tools.recorder.expressions import expressions
from tools.recorder.recordings import DIGESTS, EXPRESSIONS, by_key

import lastbit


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
    if path.name in DIGESTS:
        calls, digests = dict(by_key(DIGESTS[path.name])), json.loads(path.read_text())["digests"]
        yield from ((key, calls[key], digest) for key, digest in digests.items())
    elif path.name == EXPRESSIONS:
        calls = dict(by_key(expressions))
        yield from ((key, calls[key], digest_of(y)) for key, y in load_file(path).items())
    else:
        yield (path.stem, *_model_call(path))


class Outcome(NamedTuple):
    name: str
    is_same: bool
    outside: list[str]


def _generated(path: Path, device: str) -> Iterator[Outcome]:
    recorded = json.loads(path.read_text())
    if recorded["transformers"] != transformers.__version__:
        print(
            f"{path.name}: transformers {recorded['transformers']} made it, and may call otherwise"
        )
    for name, digests in recorded["digests"].items():
        run = generation.prepared(name, recorded["salt"], device)
        with lastbit.as_gpu(stock=True) as report:
            is_same = run() == digests
        # The recording had that setting, so its lines excuse nothing.
        yield Outcome(name, is_same, [line for line in report.outside if "WORKSPACE" not in line])


def recompute(path: Path, device: str, stock: bool = False) -> Iterator[Outcome]:
    if path.name == generation.FILE:
        yield from _generated(path, device)
        return
    for name, one, digest in recorded_calls(path):
        # On CUDA, optimisers and recurrent cells take fused operators that `as_gpu` does not know.
        with lastbit.as_gpu(allow_unknown=device == "cuda", stock=stock) as report:
            result = one.on(device)
        yield Outcome(name, digest_of(result) == digest, [*report.outside, *report.unknown])
