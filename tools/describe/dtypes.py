"""The table of dtypes, core/src/ops/dtypes.toml, and its forms in C++, C and Python."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class DType:
    name: str
    bytes: int
    raw: str
    python: str
    dlpack: int
    safetensors: str
    npy: str
    exponent_bits: int = 0
    fraction_bits: int = 0
    synonyms: list[str] = field(default_factory=list)


class Table:
    def __init__(self, keys: dict[str, Any]) -> None:
        self.rows = {name: DType(name, **own) for name, own in keys["dtypes"].items()}
        self.notes = {name: own["note"] for name, own in keys["sets"].items()}
        self.sets = {name: self.ordered(own["members"]) for name, own in keys["sets"].items()}
        owners: dict[str, str] = {}
        for x in self.rows.values():
            if x.exponent_bits and 1 + x.exponent_bits + x.fraction_bits != 8 * x.bytes:
                raise ValueError(f"{x.name}: expected bits that fill its bytes, got others")
            dlpack = f"DLPack's code {x.dlpack} in {x.bytes} bytes"
            for name in (x.name, x.python, *x.synonyms, dlpack, x.safetensors, x.npy):
                if owners.setdefault(name, x.name) != x.name:
                    raise ValueError(
                        f"{x.name}: expected its own names, got {owners[name]}'s {name}"
                    )

    def ordered(self, names: list[str]) -> list[str]:
        """The dtypes among `names`, each once and in the table's order."""
        if unknown := set(names) - set(self.rows):
            raise ValueError(f"expected dtypes or sets of dtypes.toml, got {sorted(unknown)}")
        return [name for name in self.rows if name in names]

    def members(self, name: str) -> list[str]:
        """Of a set, or of a dtype that stands for itself."""
        return self.sets.get(name) or self.ordered([name])

    def cpp_set(self, members: list[str]) -> str:
        names = [name for name, own in self.sets.items() if own == members]
        return _cpp_name(names[0]) if names else _cpp_list(members)

    def cpp(self) -> str:
        rows = self.rows.values()
        floats = [x.name for x in rows if x.exponent_bits]
        sets = {"all_dtypes": [*self.rows], "all_floats": floats} | self.sets
        text = f"enum class DType : uint8_t {{ {', '.join(self.rows)} }};\n"
        text += f"static_assert({len(rows)} <= DTypeSet::kCapacity);\n\n"
        for name, members in sets.items():
            text += f"/// {self.notes[name]}\n" if name in self.notes else ""
            text += f"inline constexpr DTypeSet {_cpp_name(name)}{_cpp_list(members)};\n"
        text += "\n/// Indexed by DType.\ninline constexpr DTypeInfo kDTypeInfos[] = {\n"
        for x in rows:
            numbers = f"{x.bytes}, {x.exponent_bits}, {x.fraction_bits}, {x.dlpack}"
            names = f'"{x.python}", {_strings(x.synonyms)}, "{x.safetensors}", "{x.npy}"'
            text += f"    {{{numbers}, {names}}},\n"
        text += "};\n\n/// In bytes. Unlike the table, it serves on a GPU and takes any value.\n"
        text += "constexpr int64_t size_of(DType dtype) {\n"
        logarithms = sum((x.bytes.bit_length() - 1) << 2 * i for i, x in enumerate(rows))
        text += f"  constexpr uint32_t kLogarithms{{{logarithms:#x}}};  // Two bits for each.\n"
        text += "  return 1 << (kLogarithms >> static_cast<unsigned>(dtype) % 16 * 2 & 3);\n"
        text += "}\n\nnamespace detail {\n\n"
        text += f"inline constexpr const char* kDTypeNames[] = {_strings([*self.rows])};\n\n"
        text += "template <DType> struct RawOf;\n"
        for x in rows:
            text += f"template <> struct RawOf<DType::{x.name}> {{ using Type = {x.raw}; }};\n"
        text += "/// The type in which an element lies in memory.\n"
        text += "template <DType kType> using Raw = typename RawOf<kType>::Type;\n"
        return text + "\n}  // namespace detail\n"

    def c(self) -> str:
        return f"enum {{ {', '.join(f'LB_{name.upper()}' for name in self.rows)} }};\n\n"

    def python(self) -> str:
        text = '"""The dtypes, by their names in lastbit, and in NumPy and PyTorch."""\n\n'
        text += "#: In the order of lastbit::DType, whose numbers the extension uses.\n"
        text += f"PYTHON_NAMES = { {x.name: x.python for x in self.rows.values()}!r}\n"
        for name, members in self.sets.items():
            text += f"#: {self.notes[name]}\n{name.upper()} = {tuple(members)!r}\n"
        return text


def _cpp_name(name: str) -> str:
    return "k" + name.title().replace("_", "").replace("Dtype", "DType")


def _cpp_list(members: list[str]) -> str:
    return "{" + ", ".join(f"DType::{name}" for name in members) + "}"


def _strings(texts: list[str]) -> str:
    return "{" + ", ".join(f'"{text}"' for text in texts) + "}"
