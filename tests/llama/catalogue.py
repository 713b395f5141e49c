"""The models of the tests, and which of them CI takes."""

import pytest
from tools.bench.llama import models
from tools.bench.llama.programs import STOCK

_ARCHS = models.FOLDER / "archs"

#: The tiny models that the backend refuses, by words of its reason.
_REASONS = {
    "its sums follow the places": "deepseek4-moe deepseek41-moe minimax-01-moe",
    "expected llama.cpp's own mask": "glm5-next-moe inkling2-moe minimax-m3-moe qwen4exp-moe",
    # Only once their cache is out of order.
    "an indexer chooses among equal keys": (
        "deepseek32-moe dots3note-moe glm-dsa-moe hy_v4-moe kimi-k31-moe mistral-large4-moe"
    ),
}
REFUSED = {name: reason for reason, names in _REASONS.items() for name in names.split()}

#: One of each kind: dense, experts, ALiBi, windows with a soft cap and with sinks, a latent cache,
#: and the recurrent layers.
TINY_SHARE = (
    "llama-dense qwen3moe-moe bloom-dense gemma2-dense gpt-oss-moe deepseek2-moe "
    "mamba-dense granitehybrid-dense qwen35-dense kimi-linear-moe lfm2-dense"
).split()


def _write_tiny_models():
    if not _ARCHS.exists():
        partial = _ARCHS.with_suffix(".partial")
        partial.mkdir(parents=True, exist_ok=True)
        STOCK.run("test-llama-archs", "--seed", 1, "--out", partial)
        partial.rename(_ARCHS)
    return sorted(path.stem for path in _ARCHS.glob("*.gguf"))


TINY = _write_tiny_models()
RUNNING = [name for name in TINY if name not in REFUSED]


def path(name):
    """Of smollm2-FORMAT, of a tiny model, or of TINY.FORMAT, which has only that format."""
    if name.startswith("smollm2-"):
        return models.get(*name.split("-"))
    tiny, _, format_name = name.partition(".")
    if not format_name:
        return _ARCHS / f"{tiny}.gguf"
    target = models.FOLDER / f"{name}.gguf"
    if not target.exists():
        models.quantize(path(tiny), target, format_name, "--pure")
    return target


def share(values, in_ci):
    """Parameters, of which the others run only with --whole."""
    assert {*in_ci} <= {*values}
    return [x if x in in_ci else pytest.param(x, marks=pytest.mark.whole) for x in values]
