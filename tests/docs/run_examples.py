#!/usr/bin/env python3
"""Runs the examples of the README and the manual, each page in a scratch folder of its own."""

import argparse
import contextlib
import io
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import traceback
import types
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from examples import ROOT, Example, ExampleError, all_pages, read_examples, require_lines


def run(command: list[str], status: int = 0) -> str:
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    printed = done.stdout.decode(errors="replace")
    if done.returncode != status:
        raise ExampleError(f"expected exit status {status}, got {done.returncode}:\n{printed}")
    return printed


def whole_program(example: Example) -> str:
    if re.search(r"\bint main\(", example.code):
        return example.code
    lines = example.code.splitlines()
    includes = [line for line in lines if line.startswith("#include")]
    statements = [line for line in lines if line not in includes]
    header = "lastbit.h" if example.tag == "c" else "lastbit.hpp"
    return "\n".join(
        [f"#include <lastbit/{header}>", *includes, "int main(void) {", *statements, "}\n"]
    )


class Page:
    """Runs one page's examples in the current folder."""

    def __init__(self, path: Path, build: Path, with_python: bool) -> None:
        self.path = path
        self.build = build
        self.with_python = with_python
        self.passed_python = False
        self.module = sys.modules["example"] = types.ModuleType("example")

    def check(self, example: Example) -> str:
        if example.marker == "file":
            Path(example.argument).parent.mkdir(parents=True, exist_ok=True)
            Path(example.argument).write_text(example.code)
            return "saved"
        if example.marker in ("from", "run by"):
            source = ROOT / example.argument
            if not source.is_file():
                raise ExampleError(f"{example.argument} is not a file of the repository")
            if example.marker == "from":
                require_lines(example.code, source.read_text(), example.argument)
            else:
                self.require_run_by(example, source)
            return "run elsewhere"
        if self.must_skip(example):
            return "skipped"
        status = int(example.argument) if example.marker == "exit" else 0
        runner = {"sh": self.run_shell, "python": self.run_python}.get(example.tag, self.run_native)
        require_lines(example.output, runner(example, status), "the output")
        return "passed"

    def require_run_by(self, example: Example, script: Path) -> None:
        """The script must read the block from the page, or hold each command, or be the command."""
        lines = Example(0, "sh", script.read_text()).commands()
        for page, text in re.findall(r'doc_block (\S+\.md) "([^"$]+)"', "\n".join(lines)):
            if ROOT / "docs" / page == self.path:
                holders = (x for x in read_examples(self.path) if text in x.code)
                if next(holders, None) == example:
                    return
        for command in example.commands():
            if command.split()[0] == example.argument:
                run([*shlex.split(command), "--help"])  # It checks the arguments before that one.
            elif not any(f"{line} ".startswith(f"{command} ") for line in lines):
                raise ExampleError(f"{example.argument} does not run '{command}'")

    def must_skip(self, example: Example) -> bool:
        if example.marker == "needs":
            return "cuda" not in json.loads(run(["lastbit", "info", "--json"]))["backends"]
        if self.with_python or example.tag in ("c", "cpp"):
            return False
        # Later commands may read what the Python would have written.
        self.passed_python |= example.tag == "python" or "python" in example.code
        return self.passed_python

    def run_shell(self, example: Example, status: int) -> str:
        code = example.code
        if example.marker == "append":
            code = "".join(f"{command} {example.argument}\n" for command in example.commands())
        return run(["bash", "-e", "-o", "pipefail", "-c", code], status)

    def run_python(self, example: Example, status: int) -> str:
        source = Path(f"line_{example.line}.py").resolve()
        source.write_text(example.code)  # Tracebacks and torch.compile read it.
        printed = io.StringIO()
        raised = False
        with contextlib.redirect_stdout(printed):
            try:
                exec(compile(example.code, source, "exec"), vars(self.module))
            except (Exception, SystemExit):  # An exit would end the whole run, as a success.
                raised = True
                traceback.print_exc(file=printed)
        if raised != (status != 0):
            expected = "an exception" if status else "no exception"
            raise ExampleError(f"expected {expected}:\n{printed.getvalue()}")
        return printed.getvalue()

    def run_native(self, example: Example, status: int) -> str:
        source = Path(f"line_{example.line}.{example.tag}")
        source.write_text(whole_program(example))
        toolchain = json.loads((self.build / "tests/docs/toolchain.json").read_text())
        commands = {name: shlex.split(command) for name, command in toolchain.items()}
        run([*commands[example.tag], "-c", str(source), "-o", "example.o"])
        run([*commands["cpp"], "example.o", "-o", "example", *commands["libraries"]])
        return run(["./example"], status)


def check_page(path: Path, build: Path, with_python: bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    folders = [str(build / "bin"), os.path.dirname(sys.executable), os.environ["PATH"]]
    os.environ["PATH"] = os.pathsep.join(folders)
    place = title = str(path.relative_to(ROOT) if path.is_relative_to(ROOT) else path)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        sys.path += [scratch, str(build / "python")]
        Path("build").symlink_to(build)
        for name in ("examples", "tests", "tools"):
            Path(name).symlink_to(ROOT / name)
        page = Page(path, build, with_python)
        try:
            for example in read_examples(path):
                place = f"{title}:{example.line}"
                counts[page.check(example)] += 1
        except ExampleError as error:
            counts["failed"] += 1
            print(f"{place}: {error}")
    summary = ", ".join(f"{count} {result}" for result, count in counts.items())
    print(f"{title}: {summary or 'no examples'}", flush=True)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, help="default: every page")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--without-python", action="store_true", help="skip the Python examples")
    options = parser.parse_args()
    counts: Counter[str] = Counter()
    for path in options.pages or all_pages():
        # A process for each page, so that one page's imports and patches do not reach the next.
        with ProcessPoolExecutor(1) as pool:
            arguments = path.resolve(), options.build.resolve(), not options.without_python
            counts += pool.submit(check_page, *arguments).result()
    print(*(f"{counts[result]} {result}" for result in ("passed", "failed", "skipped")), sep=", ")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
