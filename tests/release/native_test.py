"""What each release offered to C programs, scripts and stored files is still there.

native_test.py BUILD LIBRARY C_COMPILER
"""

import json
import re
import sys
import tempfile
import unittest
from pathlib import Path

import interface
from interface import output_of

BUILD, LIBRARY, COMPILER = (Path(sys.argv.pop(1)) for _ in range(3))
INCLUDE = interface.HERE.parents[1] / "core/include"
LASTBIT = BUILD / "bin/lastbit"


def layout_program(header):
    """Prints each member's place and each constant of a header, and repeats its prototypes."""
    text = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    values = re.findall(r"\bLB_\w+", " ".join(re.findall(r"enum \{(.*?)\}", text, re.DOTALL)))
    for body, struct in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", text, re.DOTALL):
        for member in re.findall(r"(\w+)(?:\[\w+\])?[,;]", body):
            values += [f"offsetof({struct}, {member})", f"sizeof((({struct}*)0)->{member})"]
        if "struct_size" not in body:  # Only those may grow.
            values.append(f"sizeof({struct})")
    macro = re.search(r"#define LB_DECLARE_OPERATION(?:.*\\\n)+.*\n", text)[0]
    prototypes = re.findall(r"^(?:LASTBIT_API|LB_DECLARE_OPERATION)[^;]*;", text, re.MULTILINE)
    prints = [f'printf("{value} %ld\\n", (long)({value}));' for value in values]
    lines = ["#include <stdio.h>", "#include HEADER", macro, *prototypes]
    return "\n".join([*lines, "int main(void) {", *prints, "}\n"])


class Releases(unittest.TestCase):
    def setUp(self):
        self.releases = interface.releases()
        self.assertTrue(self.releases)

    def assert_kept(self, facts):
        for release in self.releases:
            released = json.loads((release / "native.json").read_text())
            for name, values in released.items():
                if (name == "symbols") != ("symbols" in facts):
                    continue
                with self.subTest(release=release.name, fact=name):
                    if "lastbit-bench" in name and name not in facts:
                        self.skipTest("this build has no benchmark")
                    self.assertEqual(sorted(set(values) - set(facts[name])), [])

    def test_symbols(self):
        self.assert_kept({"symbols": interface.symbols(LIBRARY)})

    def test_flags_and_json_keys(self):
        self.assert_kept(interface.programs(BUILD))

    def test_c_layouts_constants_and_prototypes(self):
        for release in self.releases:
            with tempfile.TemporaryDirectory() as folder:
                source, program = Path(folder, "layout.c"), Path(folder, "layout")
                source.write_text(layout_program((release / "lastbit.h").read_text()))
                printed = []
                for header in (release / "lastbit.h", INCLUDE / "lastbit/lastbit.h"):
                    output_of(
                        COMPILER, f"-I{INCLUDE}", f'-DHEADER="{header}"', source, "-o", program
                    )
                    printed.append(output_of(program).splitlines())
                self.assertGreater(len(printed[0]), 300)
                self.assertEqual(*printed)

    def test_stored_cases_open_whole_with_the_same_bits(self):
        formats = json.loads(output_of(LASTBIT, "info", "--json"))["formats"]
        for path in (path for release in self.releases for path in (release / "cases").iterdir()):
            with self.subTest(path.name), tempfile.TemporaryDirectory() as folder:
                if path.suffix[1:] not in formats:
                    self.skipTest("this build has no miniz")
                report = json.loads(output_of(LASTBIT, "check", "--json", path))
                self.assertEqual({x["differing"] for x in report["cases"][0]["tensors"]}, {0})
                copy = Path(folder, path.name)
                output_of(LASTBIT, "export", path, "-o", copy)
                self.assertEqual(copy.read_bytes(), path.read_bytes())


if __name__ == "__main__":
    unittest.main()
