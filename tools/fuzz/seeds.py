"""Writes a starting corpus for each fuzz target: seeds.py LASTBIT FOLDER."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path


def generate(lastbit: str, folder: Path) -> None:
    """One small case of each operation, with every input that can come together."""
    convolution = "--shape 1,5,2 --with bias,residual,initial_state --seqlens 2,0,3"
    recipes = {
        "elementwise": "--shape 2,3 --function silu_fast",
        "swiglu": "--shape 2,3 --math portable",
        "residual": "--shape 2,3",
        "cast_rope": "--shape 1,2,1,6,4",
        "rms_rope": "--shape 1,2,1,6,4",
        "silu_pad_frames": "--shape 1,2,1,2,3",
        "gdn_gating": "--shape 2,3 --beta 0.5",
        "causal_conv1d": f"{convolution} --activation silu",
        "causal_conv1d_states": "--shape 2,3,2 --with initial_state",
        "causal_conv1d_update": "--shape 2,1,2 --with state_indices,cache_seqlens",
        "causal_conv1d_backward": f"{convolution} --with d_final_state",
        "mamba3_siso": "--shape 1,3,2,2,4,1,1 --with D,Z,stream_state --seqlens 1,2",
        "gated_delta_rule": "--shape 2,2,1,2,2,2 --with state_indices --l2norm",
    }
    for op, flags in recipes.items():
        for path in (folder / "case" / f"{op}.safetensors", folder / "npz" / f"{op}.npz"):
            subprocess.run([lastbit, "gen", op, *flags.split(), "-o", str(path)], check=True)


def main(lastbit: str, folder: Path) -> None:
    for name in ("case", "npy", "npz"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    generate(lastbit, folder)
    shutil.copytree(folder / "case", folder / "safetensors", dirs_exist_ok=True)
    with (
        zipfile.ZipFile(folder / "npz" / "causal_conv1d.npz") as stored,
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
