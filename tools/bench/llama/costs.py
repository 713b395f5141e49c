"""Tables of what the backend must not cost: memory, time to load, and quality."""

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..turns import in_turns, markdown, timed
from . import models
from .programs import LASTBIT, SOURCE, STOCK, Engine

Rows = Sequence[tuple[str, str]]
SIDES = {"stock": STOCK, "lastbit": LASTBIT}


def _verdict(target: str, missed: list[str]) -> str:
    return f"Target, {target}: {'MISSED by ' + ', '.join(missed) if missed else 'met'}"


def _peak_megabytes(engine: Engine, flags: Sequence[object]) -> float:
    command = engine.command("llama-bench", *flags, "-p", 512, "-n", 4)
    silent = subprocess.DEVNULL
    process = subprocess.Popen(command, env=engine.environment(), stdout=silent, stderr=silent)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return usage.ru_maxrss * 1024 / 1e6


def memory(rows: Rows, threads: int) -> tuple[str, list[str]]:
    lines, large, slow = [], [], []
    for row in rows:
        model = models.get(*row)
        flags = ("-m", model, "-t", threads, "-r", 1, "--no-warmup")
        stock, lastbit = (_peak_megabytes(engine, flags) for engine in SIDES.values())
        starts = {
            name: timed(partial(engine.run, "llama-bench", *flags, "-p", 0, "-n", 1))
            for name, engine in SIDES.items()
        }
        before, after = map(min, in_turns(starts, 2, warm_up=False).values())
        megabytes = model.stat().st_size / 1e6
        sizes = [f"{x:.0f}" for x in (megabytes, stock, lastbit)]
        lines.append([*row, *sizes, *(f"{x:.2f}" for x in (lastbit / stock, before, after))])
        large += [model.stem] * (lastbit > 1.1 * stock)
        slow += [model.stem] * (after - before > megabytes / 1000)
    peaks = ["Peak MB: stock", "Peak MB: lastbit", "x stock"]
    header = ["File MB", *peaks, "Seconds to start: stock", "Seconds to start: lastbit"]
    return markdown(["Model", "Format"], header, lines), [
        _verdict("at most 1.1 times stock's memory", large),
        _verdict("at most a second more to start for each GB", slow),
    ]


def _divergence(engine: Engine, model: Path, flags: Sequence[object]) -> float:
    done = engine.run("llama-perplexity", "-m", model, *flags, "--kl-divergence")
    (mean,) = re.findall(r"Mean +KLD: +(\S+)", done.stdout + done.stderr)
    return max(0.0, float(mean))


def quality(rows: Rows, threads: int) -> tuple[str, list[str]]:
    """Against SmolLM2 in float32 on stock, over 2,048 tokens of a text that is pinned with it."""
    lines, worse = [], []
    with tempfile.TemporaryDirectory() as folder:
        exact, logits = Path(folder, "f32.gguf"), Path(folder, "logits")
        models.quantize(models.get("smollm2", "bf16"), exact, "f32")
        flags = ("-t", threads, "-c", 512, "-b", 512, "--kl-divergence-base", logits)
        text = SOURCE / "CONTRIBUTING.md"
        STOCK.run("llama-perplexity", "-m", exact, "-f", text, "--chunks", 4, *flags)
        for row in rows:
            stock, lastbit = (_divergence(x, models.get(*row), flags) for x in SIDES.values())
            lines.append([row[1], f"{stock:.5f}", f"{lastbit:.5f}"])
            worse += [row[1]] * (lastbit > max(1.05 * stock, 0.001))
    table = markdown(["Format"], ["KL divergence: stock", "KL divergence: lastbit"], lines)
    return table, [_verdict("at most 1.05 times stock's, or 0.001", worse)]
