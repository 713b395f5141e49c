"""Records what stock PyTorch computes on this machine's GPU, or checks a recording anywhere."""

import argparse
import sys
from pathlib import Path

import torch
from tools.recorder.models import CONFIGS
from tools.recorder.recordings import DIGESTS, record


def _check(files: list[Path], device: str) -> bool:
    """A difference fails the check only where `as_gpu` reported nothing."""
    from tools.recorder.checking import recompute  # The machine that records may lack lastbit.

    passed = True
    for path in files:
        outcomes = list(recompute(path, device))
        different = [outcome for outcome in outcomes if not outcome.is_same]
        unreported = [outcome.name for outcome in different if not outcome.outside]
        print(
            f"{path.name}: {len(outcomes) - len(different)} the same, "
            f"{len(different) - len(unreported)} different outside the known range, "
            f"{len(unreported)} different inside it",
            *unreported,
            sep="\n  ",
        )
        passed = passed and not unreported
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.recorder", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    recording = commands.add_parser("record", help="run stock PyTorch on the GPU")
    recording.add_argument("folder", type=Path)
    recording.add_argument("--families", nargs="*", choices=CONFIGS, default=[*CONFIGS])
    recording.add_argument("--salt", default="", help="any text; it gives the models other weights")
    checking = commands.add_parser("check", help="recompute a recording under as_gpu")
    checking.add_argument("folder", type=Path)
    checking.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    args = parser.parse_args()

    if args.command == "record":
        if not torch.cuda.is_available():
            parser.error("record: expected a GPU that PyTorch can use, found none")
        record(args.folder, args.families, args.salt)
        return 0
    digests = [args.folder / name for name in DIGESTS]
    files = sorted([*args.folder.glob("*.safetensors"), *filter(Path.exists, digests)])
    if not files:
        parser.error(f"folder: expected recordings in {args.folder}, found none")
    return 0 if _check(files, args.device) else 1


if __name__ == "__main__":
    sys.exit(main())
