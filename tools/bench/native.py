"""Runs `lastbit-bench` from Python, and names the machine."""

import argparse
import json
import os
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

#: The flags of lastbit-bench that select rows.
SELECTORS = ("filter", "op", "variant", "size", "dtype")
CORES = len(os.sched_getaffinity(0))


def given_flags(options: argparse.Namespace, *names: str) -> list[str]:
    """Those of a script's options that lastbit-bench takes too, and that the user gave."""
    values = {name: getattr(options, name) for name in names}
    return [word for n, x in values.items() if x is not None for word in (f"--{n}", str(x))]


def row_names(program: Path | str, *flags: str) -> list[str]:
    return subprocess.check_output([program, "--list", *flags], text=True).splitlines()


def results(program: Path | str, *flags: str) -> list[dict[str, Any]]:
    return json.loads(subprocess.check_output([program, "--json", *flags]))


def describe_processor(threads: int = CORES) -> str:
    info = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = info.get("model name", platform.machine())
    if "cpu family" in info:
        name += f" (family {info['cpu family']}, model {info['model']})"
    return f"{name}, {threads} thread{'s' if threads > 1 else ''}"


def describe_card() -> str:
    query = ["nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    return subprocess.check_output(query, text=True).strip().replace(", ", ", driver ")
