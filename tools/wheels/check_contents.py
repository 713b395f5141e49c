"""Fails unless a wheel holds lastbit's programs and notices, and nothing that auditwheel added."""

import fnmatch
import sys
import zipfile
from pathlib import Path

# The last two are optional in a build, which goes on without them if their download fails.
EXPECTED = ("_native.*.so", "lastbit", "libminiz.so.3", "lib/liblastbit_onnxruntime.so")
NOTICES = Path(__file__).resolve().parents[2] / "cmake/notices"


def faults(names: list[str]) -> list[str]:
    expected = [*EXPECTED, *(f"notices/{path.name}" for path in NOTICES.iterdir())]
    lacking = [f"lacks {x}" for x in expected if not fnmatch.filter(names, f"lastbit/{x}")]
    return lacking + [f"bundles {x}" for x in fnmatch.filter(names, "lastbit.libs/?*")]


if __name__ == "__main__":
    if found := faults(zipfile.ZipFile(sys.argv[1]).namelist()):
        sys.exit(f"{sys.argv[1]}: {', '.join(found)}")
