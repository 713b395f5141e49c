"""Adds a dtype to a copy of the tree. Usage: new_dtype_test.py COMPILER [HIGHWAY_FOLDER]"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COMPILER, HIGHWAY, *_ = [*sys.argv[1:], ""]
ROW = (
    'trial8 = { bytes = 1, exponent_bits = 3, fraction_bits = 4, raw = "uint8_t", '
    'python = "trial_float8", dlpack = 99, safetensors = "TRIAL8", npy = "<T1" }\n'
)
FLAGS = ["-std=c++20", "-Werror=switch", "-I.", "-Icore/include", "-Icore/src"]
FLAGS += [f"-DLASTBIT_WITH_{part}=0" for part in ("SIMD", "CUDA", "THREADS", "HEAP")]
FLAGS += ["-DLASTBIT_BUILT_TARGETS="]
# Prints what the checks of `residual` say to each dtype as its branch, and as its scale.
SOURCES = "generated/residual generated/choices checker check_views names overlap status"
PROGRAM = "".join(f'#include "{name}.cpp"\n' for name in SOURCES.split())
PROGRAM += """
#include <cstdio>
using namespace lastbit;
int main() {
  const auto view = [](DType dtype) { return Tensor::contiguous(nullptr, dtype, {4}); };
  for (const DType dtype : {DType::f16, DType::f32, DType::trial8}) {
    ResidualArgs as_branch{view(dtype), view(DType::f16), view(dtype)};
    ResidualArgs as_scale{view(DType::f32), view(dtype), view(DType::f32)};
    std::puts(describe_outputs(as_branch).message());
    std::puts(describe_outputs(as_scale).message());
  }
}
"""


class NewDType(unittest.TestCase):
    def setUp(self):
        self.tree = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for folder in ("core", "simd", "tools", "python/lastbit", "docs/reference"):
            shutil.copytree(ROOT / folder, self.tree / folder)
        self.edit("core/src/ops/dtypes.toml", r"\n\[sets", ROW + "\n[sets")

    def edit(self, path, pattern, replacement, count=1):
        text, found = re.subn(pattern, replacement, (self.tree / path).read_text(), count=count)
        self.assertTrue(found, f"{path} lacks {pattern}")
        (self.tree / path).write_text(text)

    def run_in_tree(self, *command, fails=False):
        environment = os.environ | {"LC_ALL": "C", "PYTHONPATH": ""}
        done = subprocess.run(
            command, cwd=self.tree, env=environment, capture_output=True, text=True, check=False
        )
        self.assertEqual(done.returncode != 0, fails, done.stderr)
        return done.stderr if fails else done.stdout

    def generate(self, fails=False):
        return self.run_in_tree(sys.executable, "-B", "-m", "tools.describe", fails=fails)

    def errors(self, source, *flags):
        return self.run_in_tree(COMPILER, *FLAGS, *flags, "-fsyntax-only", source, fails=True)

    def test_the_compiler_names_the_places_that_must_handle_it(self):
        self.generate()
        unhandled = r":\d+:\d+: error: enumeration value 'trial8' not handled"
        errors = self.errors("core/src/ops/matmul/reference.cpp")
        self.assertEqual(len(re.findall("element.hpp" + unhandled, errors)), 4)
        self.assertRegex(errors, "orders.hpp" + unhandled)
        errors = self.errors("core/src/self_test/operations.cpp")
        self.assertRegex(errors, r"operations.cpp:\d+:\d+: error: static.assert")
        if HIGHWAY:
            # Any target will do, since only this one error is looked for.
            flags = ["-isystem", HIGHWAY, "-DLASTBIT_TARGET=avx2", "-DHWY_COMPILE_ONLY_STATIC"]
            self.assertRegex(
                self.errors("simd/ops/residual.cpp", *flags), "vectors.hpp" + unhandled
            )

    def test_the_generator_refuses_a_name_that_is_taken(self):
        self.edit("core/src/ops/dtypes.toml", "<T1", "<V2")
        self.assertIn("trial8: expected its own names, got bf16's <V2", self.generate(fails=True))

    def test_a_tensor_accepts_only_the_dtypes_that_it_lists(self):
        self.edit(
            "core/src/ops/dtypes.toml",
            r"\Z",
            '[sets.small]\nnote = ""\nmembers = ["f16", "trial8"]\n',
        )
        self.edit(
            "core/src/ops/residual/residual.toml", r"\nscale = \{", '\nscale = { accepts = "small",'
        )
        self.edit("core/src/element.hpp", "case DType::i64:", r"\g<0> case DType::trial8:", count=0)
        refusal = "residual: branch: expected f32, f16 or bf16, got trial8"
        self.assertEqual(
            self.messages(),
            ["", "", "", "residual: scale: expected f16 or trial8, got f32", refusal, ""],
        )
        self.edit("core/src/ops/residual/residual.toml", 'accepts = "small"', 'dtype = "f16"')
        only_f16 = "residual: scale: expected dtype f16, got "
        self.assertEqual(
            self.messages(), ["", "", "", only_f16 + "f32", refusal, only_f16 + "trial8"]
        )

    def messages(self):
        self.generate()
        (self.tree / "main.cpp").write_text(PROGRAM)
        unused = ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
        self.run_in_tree(COMPILER, *FLAGS, *unused, "main.cpp", "-o", "main")
        return self.run_in_tree("./main").splitlines()


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
