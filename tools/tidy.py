"""Runs clang-tidy on sources, with the flags of a CMake build. `tools/dev lint` calls it.

Parsing the libraries' headers would be most of the time, so they are precompiled, once for each
set of flags.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Flags = tuple[str, ...]

LEAST_FILES_TO_PRECOMPILE = 4
STANDARD_HEADERS = "algorithm array cmath cstring functional memory optional span string vector"
LIBRARY_HEADERS = {
    "-DDOCTEST_CONFIG_USE_STD_HEADERS": "doctest/doctest.h",
    "-DHWY_COMPILE_ONLY_STATIC": "hwy/highway.h",
}
LANGUAGES = {
    ".c": ("-xc", "-std=c99"),
    ".cpp": ("-xc++", "-std=c++20", "-DDOCTEST_COUNTER=__COUNTER__"),  # See tests/CMakeLists.txt.
    ".cu": (
        "-xcuda",
        "-std=c++20",
        "--cuda-device-only",
        "-nocudalib",
        "-Wno-unknown-cuda-version",
        # Without the device library, Clang would look for the launch function of CUDA 9.
        "-Xclang",
        "-target-sdk-version=12.0",
    ),
}


def parsing_flags(command: str) -> Flags:
    """Only what changes how a file is parsed, which every compiler spells alike."""
    words = shlex.split(re.sub(r"-isystem[ =]", "-isystem", command))
    return tuple(word for word in words if word.startswith(("-D", "-I", "-isystem")))


def group_by_flags(sources: list[Path], build: Path) -> dict[Flags, list[Path]]:
    """A source that the build leaves out gets the flags of the nearest one that it has."""
    known: dict[Path, set[Flags]] = defaultdict(set)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        known[Path(entry["file"]).resolve()].add(parsing_flags(entry["command"]))
    groups: dict[Flags, list[Path]] = defaultdict(list)
    for source in sources:
        nearest = max(known, key=lambda path: len(os.path.commonpath([path, source])))
        for flags in known[nearest]:
            groups[LANGUAGES[source.suffix] + flags].append(source)
    return groups


def precompile(flags: Flags, clang: Path, header: Path) -> Flags:
    names = STANDARD_HEADERS.split()
    names += [name for flag, name in LIBRARY_HEADERS.items() if flag in flags]
    header.write_text("".join(f"#include <{name}>\n" for name in names))
    options = ["-xc++-header", "-fpch-instantiate-templates", str(header), "-o", f"{header}.pch"]
    subprocess.run([str(clang), *flags, *options], check=True)
    return ("-include-pch", f"{header}.pch")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--clang-tidy", required=True)
    parser.add_argument("--build", required=True, type=Path)
    parser.add_argument("--jobs", default=1, type=int)
    options = parser.parse_args()
    tidy = Path(shutil.which(options.clang_tidy) or options.clang_tidy).resolve()
    clang = tidy.with_name("clang")
    # For omp.h, which Debian installs for only one version of Clang at a time.
    gcc_headers = subprocess.check_output(["c++", "-print-file-name=include"], text=True).strip()

    def check(source: Path, flags: Flags) -> str:
        command = [str(tidy), "--quiet", str(source), "--", *flags, "-idirafter", gcc_headers]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode == 0:
            return "passed"
        # An optional dependency, or a header that a test generates.
        if missing := re.search(r"'(\S+)' file not found", done.stdout):
            print(f"{os.path.relpath(source)}: skipped, since {missing[1]} is missing", flush=True)
            return "skipped"
        print(done.stdout or done.stderr, end="", flush=True)
        return "failed"

    sources = [path.resolve() for path in options.sources if path.suffix in LANGUAGES]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        pending = []
        for index, (flags, files) in enumerate(group_by_flags(sources, options.build).items()):
            if len(files) >= LEAST_FILES_TO_PRECOMPILE and "-xc++" in flags and clang.exists():
                flags += precompile(flags, clang, Path(scratch, f"{index}.hpp"))
            pending += [pool.submit(check, source, flags) for source in files]
        results = [job.result() for job in pending]
    counts = (f"{results.count(result)} {result}" for result in ("passed", "failed", "skipped"))
    print("clang-tidy:", ", ".join(counts))
    return 1 if "failed" in results else 0


if __name__ == "__main__":
    sys.exit(main())
