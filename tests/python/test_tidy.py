"""tools/tidy.py must fail on a fault, also where it remembers that the file once passed."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TIDY = Path(__file__).parents[2] / "tools/tidy.py"
SETTINGS = "{Checks: '-*,%s', WarningsAsErrors: '*', HeaderFilterRegex: '.*'}"
HEADER = "#ifdef FAULT\nint* pointer = 0;\n#endif\nint count(void);\n"
pytestmark = pytest.mark.skipif(not shutil.which("clang-tidy-22"), reason="needs clang-tidy-22")


def tidy(folder, changes=None, flags="", name="a.cpp"):
    """Checks a new project in `folder`. The folders beside it share its verdicts."""
    entry = {"file": str(folder / "a.cpp"), "command": f"c++ -I{folder} {flags}"}
    files = {
        "compile_commands.json": json.dumps([entry]),
        ".clang-tidy": SETTINGS % "modernize-use-nullptr",
        "a.cpp": '#include "a.hpp"\n',
        "a.hpp": HEADER,
    }
    folder.mkdir()
    for file, text in (files | (changes or {})).items():
        if text is not None:
            (folder / file).write_text(text)
    options = ["--clang-tidy", "clang-tidy-22", "--build", ".", "--verdicts", "../verdicts"]
    command = [sys.executable, TIDY, *options, name]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_a_pass_is_remembered_in_a_copy_elsewhere(tmp_path):
    for known in (0, 1):
        status, printed = tidy(tmp_path / f"copy-{known}")
        assert status == 0 and f"{known} unchanged" in printed and "1 passed" in printed


@pytest.mark.parametrize(
    "changes, flags, words",
    [
        ({"a.hpp": None}, "", "'a.hpp' file not found"),
        ({"a.cpp": "int* pointer = 0;\n"}, "", "use nullptr"),
        ({"a.hpp": "#define FAULT\n" + HEADER}, "", "use nullptr"),
        ({}, "-DFAULT", "use nullptr"),
        ({".clang-tidy": SETTINGS % "modernize-redundant-void-arg"}, "", "redundant void"),
    ],
)
def test_a_fault_in_anything_that_is_read_fails_every_time(tmp_path, changes, flags, words):
    assert tidy(tmp_path / "sound")[0] == 0
    for name in ("first", "again"):
        status, printed = tidy(tmp_path / name, changes, flags)
        assert status == 1 and words in printed


def test_checking_nothing_is_no_success(tmp_path):
    status, printed = tidy(tmp_path / "project", name="a.hpp")
    assert status == 2 and "got none" in printed
