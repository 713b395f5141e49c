"""Writes a folder of recordings on a GPU. That needs no build of lastbit."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file
from tools.recorder import generation, models
from tools.recorder.calls import DTYPES, Call, Calls, digest_of, name_of
from tools.recorder.edges import edges
from tools.recorder.expressions import expressions
from tools.recorder.layers import layers
from tools.recorder.operators import operators
from tools.recorder.shapes import shapes

EXPRESSIONS = "expressions.safetensors"
DIGESTS: dict[str, Callable[[torch.dtype], Calls]] = {
    "operators.json": operators,
    "edges.json": edges,
    "shapes.json": shapes,
    "layers.json": layers,
}
_BATCH, _LENGTH = 1, 24


def by_key(calls: Callable[[torch.dtype], Calls]) -> Iterator[tuple[str, Call]]:
    for dtype in DTYPES:
        yield from ((f"{name}.{name_of(dtype)}", one) for name, one in calls(dtype).items())


def _origin() -> dict[str, str]:
    versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
    return {"origin": f"{torch.cuda.get_device_name()}, {versions}"}


def record_generate(folder: Path, families: list[str], salt: str) -> None:
    """Before the process's first product, since cuBLAS reads its setting only once."""
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":0:0"
    runs = [run for family in families for run in generation.runs_of(family)]
    digests = {run: generation.prepared(run, salt, "cuda")() for run in runs}
    described = _origin() | {"transformers": transformers.__version__, "salt": salt}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / generation.FILE).write_text(json.dumps(described | {"digests": digests}) + "\n")


def record(folder: Path, families: list[str], salt: str) -> None:
    """Stock PyTorch, on the current CUDA device."""
    origin = _origin()
    folder.mkdir(parents=True, exist_ok=True)
    results = {key: one.on("cuda").contiguous() for key, one in by_key(expressions)}
    save_file(results, folder / EXPRESSIONS, origin)
    for name, calls in DIGESTS.items():
        digests = {key: digest_of(one.on("cuda")) for key, one in by_key(calls)}
        (folder / name).write_text(json.dumps(origin | {"digests": digests}, indent=0) + "\n")
    for family in families:
        config = models.CONFIGS[family]
        described = origin | {"family": family, "config": json.dumps(config), "salt": salt}
        tokens = models.tokens(_BATCH, _LENGTH, config["vocab_size"]).cuda()
        for dtype in (torch.bfloat16, torch.float16):
            logits = models.build(family, config, dtype, salt).cuda()(tokens).logits
            save_file(
                {"logits": logits}, folder / f"{family}-{name_of(dtype)}.safetensors", described
            )
