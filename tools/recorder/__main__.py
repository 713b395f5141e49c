"""Records what stock PyTorch computes on this machine's GPU, or checks a recording anywhere."""

import argparse
import sys
from pathlib import Path

import torch
from tools.recorder import generation
from tools.recorder.models import CONFIGS
from tools.recorder.recordings import DIGESTS, record, record_generate


def _check(files: list[Path], device: str, stock: bool) -> bool:
    """A difference fails the check only where `as_gpu` reported nothing."""
    from tools.recorder.checking import recompute  # The machine that records may lack lastbit.

    passed = True
    for path in files:
        outcomes = list(recompute(path, device, stock))
        different = [outcome for outcome in outcomes if not outcome.is_same]
        unreported = [outcome.name for outcome in different if not outcome.outside]
        print(
            f"{path.name}: {len(outcomes) - len(different)} the same, "
            f"{len(different) - len(unreported)} different outside the known range, "
            f"{len(unreported)} different inside it",
            *unreported,
            sep="\n  ",
        )
        for outcome in different if path.name == generation.FILE else ():
            print(
                f"  {outcome.name}: the report named", *outcome.outside or ["nothing"], sep="\n    "
            )
        passed = passed and not unreported
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.recorder", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, configs, purpose in (
        ("record", CONFIGS, "run single calls and small models on the GPU"),
        ("generate", generation.CONFIGS, "run generate at real widths on the GPU"),
    ):
        recording = commands.add_parser(name, help=purpose)
        recording.add_argument("folder", type=Path)
        recording.add_argument("--families", nargs="*", choices=configs, default=[*configs])
        recording.add_argument("--salt", default="", help="any text; it gives other weights")
    checking = commands.add_parser("check", help="recompute a recording under as_gpu")
    checking.add_argument("folder", type=Path)
    checking.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    checking.add_argument("--stock", action="store_true", help="use as_gpu(stock=True) throughout")
    args = parser.parse_args()

    if args.command != "check":
        if not torch.cuda.is_available():
            parser.error(f"{args.command}: expected a GPU that PyTorch can use, found none")
        recorder = record if args.command == "record" else record_generate
        recorder(args.folder, args.families, args.salt)
        return 0
    digests = [args.folder / name for name in (*DIGESTS, generation.FILE)]
    files = sorted([*args.folder.glob("*.safetensors"), *filter(Path.exists, digests)])
    if not files:
        parser.error(f"folder: expected recordings in {args.folder}, found none")
    return 0 if _check(files, args.device, args.stock) else 1


if __name__ == "__main__":
    sys.exit(main())
