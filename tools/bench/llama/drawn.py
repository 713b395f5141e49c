"""Writes GGUF files with drawn weights, in about a second each.

Quantising a whole model takes minutes. So llama-quantize only says which type each tensor would
get, ggml quantises a small pool of normal values, and the tensors draw their blocks from that.
"""

import ctypes
import math
import re
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from .architectures import Architecture
from .programs import BIN, STOCK

#: A multiple of every type's block size.
_PIECE = 256


@cache
def _pool(kind: int, deviation: float) -> NDArray[np.uint8]:
    """Rows of `_PIECE` normal values in ggml's type `kind`."""
    values = np.random.default_rng(0).normal(0, deviation, (1024, _PIECE)).astype(np.float32)
    block, size = gguf.GGML_QUANT_SIZES[kind]
    pool = np.empty((len(values), _PIECE // block * size), np.uint8)
    quantize = ctypes.CDLL(str(BIN / "libggml-base.so")).ggml_quantize_chunk
    quantize(int(kind), values.ctypes, pool.ctypes, *map(ctypes.c_int64, (0, *values.shape)), None)
    return pool


def _is_matrix(shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and min(shape) > 4


def _draw(model: Architecture, name: str, kind: int, random: np.random.Generator) -> NDArray[Any]:
    shape = model.shapes()[name]
    if _is_matrix(shape):
        # Large embeddings keep the tokens apart, so that they go to different experts.
        pool = _pool(kind, 1.0 if name == "token_embd.weight" and not model.tied else 0.02)
        return pool[random.integers(len(pool), size=math.prod(shape) // _PIECE)]
    if name.endswith("ssm_a"):
        return -random.uniform(1, 16, shape).astype(np.float32)
    mean = 1 if "norm" in name else -4 if name.endswith("ssm_dt.bias") else 0
    return random.normal(mean, 0.25, shape).astype(np.float32)


def add_tokenizer(writer: Any, vocabulary: int) -> None:
    """One token a byte, so that the programs that read text run too."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = [gguf.TokenType.CONTROL] * 3 + [gguf.TokenType.BYTE] * 256
    others = range(len(tokens), vocabulary)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens + [f"▁{index}" for index in others])
    writer.add_token_types(kinds + [gguf.TokenType.NORMAL] * len(others))
    writer.add_token_scores([0.0] * vocabulary)


def _write_header(path: Path, model: Architecture, kinds: dict[str, int]) -> Any:
    writer = gguf.GGUFWriter(path, model.name)
    for key, value in model.all_settings().items():
        add = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
        add[type(value)](f"{model.name}.{key}", value)
    add_tokenizer(writer, model.vocabulary)
    for name, shape in model.shapes().items():
        block, size = gguf.GGML_QUANT_SIZES[kinds[name]]
        writer.add_tensor_info(name, shape, None, math.prod(shape) // block * size, kinds[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    return writer


def _types(path: Path, model: Architecture, quantize_flags: list[str], name: str) -> dict[str, int]:
    """Asks llama-quantize, with a float32 file at `path` whose tensors are one hole."""
    kinds = dict.fromkeys(model.shapes(), gguf.GGMLQuantizationType.F32)
    _write_header(path, model, kinds).close()
    with path.open("ab") as file:
        file.truncate(file.tell() + sum(4 * math.prod(x) + 64 for x in model.shapes().values()))
    plan = STOCK.run("llama-quantize", "--dry-run", *quantize_flags, path, name).stderr
    chosen = re.findall(r"^\[.*?\] +(\S+) .* -> .*\((\w+)\)$", plan, re.MULTILINE)
    if not chosen:
        raise RuntimeError(f"llama-quantize --dry-run: expected the tensors' types, got {plan}")
    return kinds | {tensor: gguf.GGMLQuantizationType[kind.upper()] for tensor, kind in chosen}


def write(path: Path, model: Architecture, quantize_flags: list[str], format_name: str) -> None:
    kinds = _types(path, model, quantize_flags, format_name)
    writer = _write_header(path, model, kinds)
    random = np.random.default_rng(1)
    for name, kind in kinds.items():
        writer.write_tensor_data(_draw(model, name, kind, random))
    writer.close()
