"""Runs clang-tidy on sources, with the flags of a CMake build. `tools/dev tidy` calls it.

Parsing the libraries' headers would be most of the time, so they are precompiled, once for each
set of flags. A source that has passed is not checked again until something that it reads changes.
"""

import argparse
import functools
import hashlib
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


@functools.cache
def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def fingerprint(source: Path, flags: Flags, tidy: Path) -> str | None:
    """Of all that decides a verdict, and the same in a copy of the current folder.

    There is none if a header is missing, or if this installation of Clang cannot list them.
    """
    scanner = tidy.with_name("clang-scan-deps")
    command = [str(scanner), "--", str(tidy.with_name("clang")), *flags, "-c", str(source)]
    scan = subprocess.run(command, capture_output=True, text=True) if scanner.exists() else None
    if scan is None or scan.returncode != 0:
        return None
    included = shlex.split(scan.stdout.partition(": ")[2].replace("\\\n", ""))
    settings = [path for folder in source.parents if (path := folder / ".clang-tidy").exists()]
    files = [tidy, Path(__file__).resolve(), source, *settings, *map(Path, included)]
    facts = "\n".join([*flags, *(f"{path} {digest_of(path)}" for path in files)])
    return hashlib.sha256(facts.replace(str(Path.cwd()), ".").encode()).hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--clang-tidy", required=True)
    parser.add_argument("--build", required=True, type=Path)
    parser.add_argument("--verdicts", required=True, type=Path, help="where passes are noted")
    parser.add_argument("--jobs", default=1, type=int)
    options = parser.parse_args()
    sources = [path.resolve() for path in options.sources if path.suffix in LANGUAGES]
    if not sources:
        parser.error(f"sources: expected a file that ends in {', '.join(LANGUAGES)}, got none")
    tidy = Path(shutil.which(options.clang_tidy) or options.clang_tidy).resolve()
    clang = tidy.with_name("clang")
    # For omp.h, which Debian installs for only one version of Clang at a time.
    gcc_headers = subprocess.check_output(["c++", "-print-file-name=include"], text=True).strip()
    options.verdicts.mkdir(parents=True, exist_ok=True)

    def check(source: Path, flags: Flags, key: str | None) -> bool:
        command = [str(tidy), "--quiet", str(source), "--", *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            print(done.stdout or done.stderr, end="", flush=True)
        elif key:
            (options.verdicts / key).touch()
        return done.returncode == 0

    known, pending = 0, []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        for index, (flags, files) in enumerate(group_by_flags(sources, options.build).items()):
            flags += ("-idirafter", gcc_headers)
            keys = {source: fingerprint(source, flags, tidy) for source in files}
            due = {
                x: key
                for x, key in keys.items()
                if not key or not (options.verdicts / key).exists()
            }
            known += len(keys) - len(due)
            if len(due) >= LEAST_FILES_TO_PRECOMPILE and "-xc++" in flags and clang.exists():
                flags += precompile(flags, clang, Path(scratch, f"{index}.hpp"))
            pending += [pool.submit(check, source, flags, key) for source, key in due.items()]
        failed = sum(not job.result() for job in pending)
    print(f"clang-tidy: {known} unchanged since they passed")
    print(f"clang-tidy: {known + len(pending) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
