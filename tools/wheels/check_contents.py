"""Fails unless a wheel holds lastbit's programs, and nothing that auditwheel had to add."""

import fnmatch
import sys
import zipfile

# The last two are optional in a build, which goes on without them if their download fails.
EXPECTED = ("_native.*.so", "lastbit", "libminiz.so.3", "lib/liblastbit_onnxruntime.so")


def faults(names: list[str]) -> list[str]:
    lacking = [f"lacks {x}" for x in EXPECTED if not fnmatch.filter(names, f"lastbit/{x}")]
    return lacking + [f"bundles {x}" for x in fnmatch.filter(names, "lastbit.libs/?*")]


if __name__ == "__main__":
    if found := faults(zipfile.ZipFile(sys.argv[1]).namelist()):
        sys.exit(f"{sys.argv[1]}: {', '.join(found)}")
