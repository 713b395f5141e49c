"""Makes the GGUF models of the benchmark and the tests, in build-llama/models.

A name is MODEL-FORMAT, such as smollm2-Q8_0. smollm2 is SmolLM2-135M-Instruct, from the Hugging
Face Hub. The others have drawn weights, and need no network.
"""

import argparse
import sys
from pathlib import Path

from .architectures import ARCHITECTURES
from .programs import BUILD, SOURCE, STOCK, run_quietly

FOLDER = BUILD / "models"
MODELS = ("smollm2", *ARCHITECTURES)
#: Those of the benchmark's tables.
MEASURED = tuple(name for name in MODELS if name != "llama576")
FLOATS = ("bf16", "f16")
QUANTISED = tuple(
    "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K_M Q4_K_M Q5_K_M Q6_K IQ4_NL IQ4_XS MXFP4".split()
)
FORMATS = FLOATS + QUANTISED


def _recipe(format_name: str) -> tuple[list[str], str]:
    """llama-quantize's flags and type. Its MXFP4_MOE alone would leave dense layers in Q8_0."""
    if format_name == "MXFP4":
        return ["--tensor-type", "blk=mxfp4"], "MXFP4_MOE"
    return [], format_name


def quantize(source: Path, target: Path, format_name: str, *flags: str) -> None:
    more, name = _recipe(format_name)
    STOCK.run("llama-quantize", *flags, *more, source, target, name)


def _convert_smollm2(target: Path) -> None:
    from huggingface_hub import snapshot_download

    name = "SmolLM2-135M-Instruct"
    files = ["config.json", "generation_config.json", "token*.json", "model.safetensors"]
    checkpoint = snapshot_download(f"HuggingFaceTB/{name}", allow_patterns=files)
    flags = ["--outtype", "bf16", "--model-name", name, "--outfile", target]
    run_quietly(sys.executable, SOURCE / "convert_hf_to_gguf.py", checkpoint, *flags)


def get(model: str, format_name: str) -> Path:
    """The model's file, which is made if it is missing."""
    path = FOLDER / f"{model}-{format_name}.gguf"
    if path.exists():
        return path
    FOLDER.mkdir(exist_ok=True)
    partial = path.with_suffix(".partial")
    if model in ARCHITECTURES:
        from . import drawn

        drawn.write(partial, ARCHITECTURES[model], *_recipe(format_name))
    elif format_name == "bf16":
        _convert_smollm2(partial)
    else:
        quantize(get(model, "bf16"), partial, format_name)
    return partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev gguf", description=__doc__)
    parser.add_argument("names", nargs="+", metavar="NAME")
    for name in parser.parse_args().names:
        model, _, format_name = name.partition("-")
        if model not in MODELS or format_name not in FORMATS:
            parser.error(
                f"NAME: expected one of {', '.join(MODELS)}, a hyphen, and one of "
                f"{', '.join(FORMATS)}; got {name}"
            )
        print(get(model, format_name))


if __name__ == "__main__":
    main()
