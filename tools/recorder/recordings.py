"""Writes a folder of recordings on a GPU. That needs no build of lastbit."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file
from tools.recorder import models
from tools.recorder.calls import DTYPES, Call, Calls, digest_of, name_of
from tools.recorder.edges import edges
from tools.recorder.expressions import expressions
from tools.recorder.operators import operators
from tools.recorder.shapes import shapes

EXPRESSIONS = "expressions.safetensors"
DIGESTS: dict[str, Callable[[torch.dtype], Calls]] = {
    "operators.json": operators,
    "edges.json": edges,
    "shapes.json": shapes,
}
_BATCH, _LENGTH = 1, 24


def by_key(calls: Callable[[torch.dtype], Calls]) -> Iterator[tuple[str, Call]]:
    for dtype in DTYPES:
        yield from ((f"{name}.{name_of(dtype)}", one) for name, one in calls(dtype).items())


def record(folder: Path, families: list[str], salt: str) -> None:
    """Stock PyTorch, on the current CUDA device."""
    versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
    origin = {"origin": f"{torch.cuda.get_device_name()}, {versions}"}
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
