"""Measures the manual's tables of figures, and rewrites its pages.

A section is a command that prints a table. Without a name, all sections of the CPU run. Further
flags, after the names, go to each section's command.
"""

import argparse
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from . import pages
from .native import describe_card, describe_processor


@dataclass
class Section:
    command: str
    #: Flags with which it only shows that it works.
    smoke: str
    runs_on: str = "cpu"


_PYTHON = "python -m tools.bench."
SECTIONS = {
    # It keeps its own data, performance.json, from which several tables are made.
    "peers": Section(_PYTHON + "peers", "--op fma --size decode --without compiled --time 0"),
    "awkward": Section(_PYTHON + "summaries awkward", "--op fma --time 0"),
    "threads": Section(_PYTHON + "summaries threads", "--op residual --time 0"),
    "matmul": Section(_PYTHON + "matmul", "--shape 8 64 64 --rounds 1"),
    "models": Section(
        _PYTHON + "models --dtype bfloat16 --steps 24 --rounds 3",
        "--model Mamba-130M --prompt 4 --steps 1 --rounds 1",
    ),
    "as-gpu": Section(_PYTHON + "as_gpu", "--prompt 4 --steps 1 --rounds 1"),
    "onnxruntime": Section(_PYTHON + "onnx_engine", "--threads 1 --seconds 0"),
    "cortex-m4": Section("tests/ports/run cortex-m4", "", "cortex-m4"),
    **{
        f"llama-{table}": Section(f"{_PYTHON}llama {table}", "--format Q4_0 --rounds 1", "llama")
        for table in "speed formats floats depth sequences avx2 amx memory quality".split()
    },
    "cuda": Section(_PYTHON + "summaries cuda", "--op fma --time 0", "gpu"),
    "cuda-second-card": Section(
        _PYTHON + "summaries cuda --dtype bf16", "--op fma --time 0", "gpu"
    ),
    "cuda-decoding": Section(_PYTHON + "summaries cuda-decoding", "--op fma --time 0", "gpu"),
    "cuda-matmul": Section(_PYTHON + "matmul --device cuda", "--shape 8 64 64 --rounds 1", "gpu"),
}


def _machine(section: Section) -> str:
    if section.runs_on == "cortex-m4":
        version = subprocess.check_output(["arm-none-eabi-gcc", "-dumpversion"], text=True)
        return f"an image for a Cortex-M4F, built by GCC {version.strip()} at `-Os`"
    return describe_card() if section.runs_on == "gpu" else describe_processor()


def measure(name: str, flags: list[str], build: Path, smoke: bool) -> None:
    section = SECTIONS[name]
    command = shlex.split(section.command) + shlex.split(section.smoke) * smoke + flags
    words = [sys.executable, *command[1:]] if command[0] == "python" else command
    variables = os.environ | {
        "LASTBIT_BUILD": str(build),
        "PATH": f"{build / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(build / "python"),
    }
    print(f"{name}: {shlex.join(command)}", flush=True)
    if name == "peers":
        words += ["--build", str(build), "--output", str(build / "smoke") if smoke else "docs"]
        subprocess.run(words, cwd=pages.ROOT, env=variables, check=True)
        return
    printed = subprocess.check_output(words, cwd=pages.ROOT, env=variables, text=True)
    table = pages.Table.read(printed, shlex.join(command), _machine(section))
    print(table.markdown(), end="\n\n", flush=True)
    if not smoke:
        pages.save_tables(pages.load_tables() | {name: table})
        pages.rewrite()


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tools.bench", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--build", type=Path, default=pages.ROOT / "build", help="default: build")
    parser.add_argument("--smoke", action="store_true", help="try each briefly, and keep nothing")
    parser.add_argument("--pages", action="store_true", help="only rewrite the pages from the data")
    parser.add_argument("--rows", action="store_true", help="only print a page with every CPU row")
    options, flags = parser.parse_known_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"SECTION: expected one of {', '.join(SECTIONS)}, got {unknown[0]}")
    if options.rows:
        print(pages.refreshed(pages.EVERY_ROW.read_text()), end="")
    elif options.pages:
        pages.rewrite()
    else:
        for name in options.sections or [n for n, x in SECTIONS.items() if x.runs_on == "cpu"]:
            measure(name, flags, options.build.resolve(), options.smoke)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.output or ''}{error}")
