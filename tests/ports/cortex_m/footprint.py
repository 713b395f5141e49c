#!/usr/bin/env python3
"""Prints each operation's flash and worst stack use on Cortex-M, and fails if a limit is broken.

Every operation is linked alone, through the C interface, with all that it needs from libgcc and
the C library. Stack use is a bound from the disassembly: frames summed along the deepest path, with
an indirect call taken to reach any function whose address the image holds.
"""

import argparse
import re
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

HEADER = Path(__file__).resolve().parents[3] / "core/include/lastbit/operations.h"
MAX_STACK = 4096
MAX_FLASH = {"causal_conv1d_update": 16384}
SETUP = ["lb_contiguous", "lb_context_init"]
BRANCH = re.compile(r"(bl|b(eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?|bl\w\w|cbn?z)(\.[nw])?")


@dataclass
class Function:
    name: str
    frame: int = 0
    callees: set[int] = field(default_factory=set)
    calls_indirectly: bool = False


def tool(name: str, *arguments: str | Path) -> str:
    command = [f"arm-none-eabi-{name}", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def pushed_bytes(registers: str) -> int:
    total = 0
    for entry in registers[registers.index("{") + 1 : registers.index("}")].split(", "):
        ends = [int(number) for number in re.findall(r"\d+", entry)] or [0]
        total += (ends[-1] - ends[0] + 1) * (8 if entry.startswith("d") else 4)
    return total


def stack_growth(mnemonic: str, operands: str) -> int:
    if mnemonic.startswith(("push", "vpush")) or (mnemonic == "stmdb" and "sp!" in operands):
        return pushed_bytes(operands)
    if found := re.search(r"\[sp, #-(\d+)\]!", operands):
        return int(found[1])
    if not operands.startswith("sp, ") or not mnemonic.startswith(("sub", "add", "mov")):
        return 0
    found = re.fullmatch(r"sp, (?:sp, )?#(\d+)", operands)
    if found is None:
        sys.exit(f"a frame whose size is not in the instruction: {mnemonic} {operands}")
    return int(found[1]) if mnemonic.startswith("sub") else 0


def disassemble(image: Path) -> dict[int, Function]:
    functions: dict[int, Function] = {}
    start = 0
    for line in tool("objdump", "-d", "--no-show-raw-insn", image).splitlines():
        if label := re.fullmatch(r"([0-9a-f]+) <(.+)>:", line):
            start = int(label[1], 16)
            functions[start] = Function(label[2])
        elif instruction := re.match(r" +[0-9a-f]+:\t(\S+)\t([^\t]*)", line):
            mnemonic, operands = instruction.groups()
            function = functions[start]
            function.frame += stack_growth(mnemonic, operands)
            target = re.search(r"([0-9a-f]+) <.*?(?:\+0x([0-9a-f]+))?>", operands)
            if target and BRANCH.fullmatch(mnemonic):
                callee = int(target[1], 16) - int(target[2] or "0", 16)
                if callee != start:
                    function.callees.add(callee)
                elif mnemonic == "bl" and not target[2]:
                    sys.exit(f"{function.name} is recursive")
            elif mnemonic.startswith(("blx", "bx")) and operands != "lr":
                function.calls_indirectly = True
    return functions


def worst_stack(image: Path, entry: str) -> int:
    functions = disassemble(image)
    flat = image.with_suffix(".bin")
    tool("objcopy", "-O", "binary", image, flat)
    data = flat.read_bytes()
    words = {word for (word,) in struct.iter_unpack("<I", data[: len(data) // 4 * 4])}
    pointed_to = {address for address in functions if address + 1 in words}

    # The library has no recursion, so a path that returns to a function is not a real one.
    def depth(address: int, path: frozenset[int]) -> int:
        function = functions[address]
        callees = function.callees | (pointed_to if function.calls_indirectly else set())
        below = (depth(callee, path | {address}) for callee in callees - path - {address})
        return function.frame + max(below, default=0)

    return depth(next(at for at, found in functions.items() if found.name == entry), frozenset())


def flash(image: Path) -> tuple[int, int]:
    """Returns the bytes of code and of tables. The library must own no RAM."""
    sizes = dict(re.findall(r"^(\.\S+) +(\d+)", tool("size", "-A", image), re.MULTILINE))
    if int(sizes.get(".data", 0)) + int(sizes.get(".bss", 0)) > 0:
        sys.exit(f"{image.stem}: expected no static RAM, got {sizes}")
    return int(sizes[".text"]), int(sizes.get(".rodata", 0)) + int(sizes.get(".ARM.exidx", 0))


def link(library: Path, flags: list[str], symbols: list[str], folder: Path) -> Path:
    image = folder / f"{symbols[0]}.elf"
    roots = [f"-Wl,--require-defined={symbol}" for symbol in symbols]
    options = ["-nostartfiles", "--specs=nano.specs", f"-Wl,--gc-sections,-e,{symbols[0]}"]
    tool("gcc", *flags, *options, *roots, library, "-lm", "-o", image)
    return image


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="liblastbit.a, built for Cortex-M3 or later")
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="the processor's compiler flags")
    arguments = parser.parse_args()
    names = re.findall(r"^LB_DECLARE_OPERATION\((\w+)\)", HEADER.read_text(), re.MULTILINE)
    faults = []
    print("| Operation | Code | Tables | Flash | Stack: run | Stack: any function |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:

        def linked(*symbols: str) -> Path:
            return link(arguments.library, arguments.flags, list(symbols), Path(folder))

        for name in names:
            entries = [f"lb_{name}{end}" for end in ("", "_describe_outputs", "_scratch_size")]
            entries.append(f"lb_{name}_init")
            stacks = [worst_stack(linked(entry), entry) for entry in entries]
            code, tables = flash(linked(entries[0], entries[-1], *SETUP))
            print(
                f"| `{name}` | {code} | {tables} | {code + tables} | {stacks[0]} | {max(stacks)} |"
            )
            if max(stacks) > MAX_STACK:
                faults.append(f"{name}: expected a stack of at most {MAX_STACK}, got {max(stacks)}")
            if code + tables > MAX_FLASH.get(name, sys.maxsize):
                faults.append(f"{name}: expected at most {MAX_FLASH[name]}, got {code + tables}")
        for label, symbols in {
            "All operations": [f"lb_{name}{end}" for name in names for end in ("", "_init")]
            + SETUP,
            "`self_test_arithmetic`": ["lb_self_test_arithmetic"],
            "`self_test`": ["lb_self_test"],
        }.items():
            code, tables = flash(linked(*symbols))
            print(f"| {label} | {code} | {tables} | {code + tables} | | |")
    if faults:
        sys.exit("\n".join(faults))
    return 0


if __name__ == "__main__":
    sys.exit(main())
