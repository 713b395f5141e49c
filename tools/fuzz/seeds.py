"""Writes a starting corpus for each fuzz target: seeds.py LASTBIT FOLDER."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

#: The size that an operation or an optional input needs in whole quantised blocks.
WHOLE_BLOCKS = {"q8_0": "D=32"} | dict.fromkeys(
    ("quantized_matmul", "expert_matmul", "pack_weights", "dequantize"), "K=32"
)


def generate(lastbit: str, folder: Path) -> None:
    """Each operation with tiny sizes, alone and with each of its optional inputs."""
    listing = subprocess.check_output([lastbit, "gen", "--list"], text=True)
    pattern = r"^(\w+)\n  --shape (\S+)(?:\n  --with (\S+))?"
    for op, sizes, extras in re.findall(pattern, listing, re.MULTILINE):
        tiny = [f"{name}={min(int(n), 2)}" for name, n in re.findall(r"(\w+)=(\d+)", sizes)[1:]]
        for extra in {"", *extras.split(",")}:
            blocks = WHOLE_BLOCKS.get(extra) or WHOLE_BLOCKS.get(op)
            lengths = [blocks if blocks and x[:2] == blocks[:2] else x for x in tiny]
            flags = ["--shape", ",".join(["1", *lengths]), *["--with", extra] * bool(extra)]
            for path in (f"case/{op}-{extra}.safetensors", f"npz/{op}-{extra}.npz"):
                subprocess.run([lastbit, "gen", op, *flags, "-o", folder / path], check=True)


def main(lastbit: str, folder: Path) -> None:
    for name in ("case", "npy", "npz"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    generate(lastbit, folder)
    shutil.copytree(folder / "case", folder / "safetensors", dirs_exist_ok=True)
    with (
        zipfile.ZipFile(
            max((folder / "npz").glob("*-*.npz"), key=lambda x: x.stat().st_size)
        ) as stored,
        zipfile.ZipFile(folder / "npz" / "deflated.npz", "w", zipfile.ZIP_DEFLATED) as deflated,
    ):
        for name in stored.namelist():
            array = stored.read(name)
            with deflated.open(name, "w", force_zip64=True) as entry:
                entry.write(array)
            (folder / "npy" / name).write_bytes(array)
            swapped = array.replace(b"'<V2'", b"'>f2'").replace(b"False", b"True ")
            (folder / "npy" / f"swapped-{name}").write_bytes(swapped)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
