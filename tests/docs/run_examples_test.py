"""The runner must notice each kind of wrong example. Usage: run_examples_test.py BUILD"""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BUILD = sys.argv.pop()


def block(tag, code, marker=None):
    return (f"<!-- example: {marker} -->\n" if marker else "") + f"```{tag}\n{code}\n```\n\n"


def check(*blocks):
    with tempfile.NamedTemporaryFile("w", suffix=".md") as page:
        page.write("# Title\n\n" + "".join(blocks))
        page.flush()
        runner = Path(__file__).with_name("run_examples.py")
        command = [sys.executable, runner, "--build", BUILD, page.name]
        return subprocess.run(command, capture_output=True, text=True)


class Runner(unittest.TestCase):
    def test_right_examples_pass(self):
        done = check(
            block("text", "hello", "file greeting"),
            block("sh", "cat greeting  # A comment.", "append greeting"),
            block("output", "hello\n...\nh...o"),
            block("sh", "exit 3", "exit 3"),
            block("python", "word = open('greeting').read()"),
            block("python", "print(word.upper())"),
            block("output", "HELLO"),
            block("c", "#include <stdio.h>\nputs(lb_version());"),
            block("cpp", "return lastbit::evaluate(lastbit::Function::exp_fast, 0) == 1 ? 0 : 1;"),
            block("cmake", "include(GNUInstallDirs)", "from CMakeLists.txt"),
            block("sh", "tools/dev demo  # A comment.", "run by .ci/run"),
            block("sh", "tests/ports/run aarch64", "run by tests/ports/run"),
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertTrue(done.stdout.endswith("6 passed, 0 failed, 0 skipped\n"), done.stdout)

    def test_wrong_examples_fail(self):
        for words, page in [
            ("expected exit status 0, got 1", block("sh", "false | cat\ntrue")),
            ("expected exit status 2, got 0", block("sh", "true", "exit 2")),
            ("the line 'a'", block("sh", "echo a; echo b") + block("output", "b\na")),
            ("ZeroDivisionError", block("python", "1 / 0")),
            ("undeclared", block("c", "return missing;")),
            ("got 7", block("c", "int main(void) { return 7; }")),
            ("got ''", block("", "untagged")),
            ("unknown marker", block("sh", "true", "skip it")),
            ("directly before", "<!-- example: exit 1 -->\nText.\n" + block("sh", "true")),
            ("not a file", block("sh", "true", "run by nothing")),
            ("does not run 'tools/dev dem'", block("sh", "tools/dev dem", "run by .ci/run")),
            ("does not run 'x'", block("sh", "tools/dev demo\nx", "run by .ci/run")),
            ("does not run", block("sh", "cc $(pkg-config --cflags x)", "run by tests/ports/run")),
            ("unknown name 'z80'", block("sh", "tests/ports/run z80", "run by tests/ports/run")),
            ("not run here", block("sh", "true", "file a") + block("output", "b")),
            ("not closed", "```sh\nfalse\n"),
            ("SystemExit", block("python", "raise SystemExit(0)")),
            ("the line 'absent'", block("c", "absent", "from CMakeLists.txt")),
        ]:
            with self.subTest(words):
                done = check(page)
                self.assertEqual(done.returncode, 1)
                self.assertIn(words, done.stdout)


unittest.main()
