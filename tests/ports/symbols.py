#!/usr/bin/env python3
"""Checks what an embedded library asks of a program, or what a shared library offers one."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

HEADERS = Path(__file__).resolve().parents[2] / "core/include/lastbit"
# Everything else is refused, so a new allocator, exception or I/O symbol needs no listing.
PERMITTED = re.compile(
    r"mem(cpy|move|set|cmp)|str(len|cmp)|sqrtf?"
    r"|__aeabi_(u?[il]div(mod)?|l(mul|lsl|lsr|asr)|[df](add|r?sub|mul|div|cmp\w+)|u?[dfil]2\w+)"
    r"|__gnu_thumb1_case_\w+|__clz[sd]i2"
)


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def symbols(library: Path, *options: str) -> set[str]:
    lines = output_of("nm", "--demangle", *options, library)
    return set(re.findall(r"^[0-9a-f ]+ [A-Za-z] (.+)$", lines, re.MULTILINE))


def embedded_faults(library: Path) -> list[str]:
    needed = symbols(library, "--undefined-only") - symbols(library, "--defined-only")
    print("needs:", *sorted(needed))
    faults = [f"needs {name}" for name in sorted(needed) if not PERMITTED.fullmatch(name)]
    sections = output_of("readelf", "--section-headers", "--wide", library)
    if re.search(r"\.(init_array|fini_array|ctors|dtors)", sections):
        faults.append("has static constructors or destructors")
    if re.search(r"\.t(bss|data)", sections):
        faults.append("has thread-local storage")
    return faults


def shared_faults(library: Path) -> list[str]:
    header = "".join(path.read_text() for path in HEADERS.glob("*.h"))
    declared = set(re.findall(r"^LASTBIT_API [^(]*\b(lb_\w+)\(", header, re.MULTILINE))
    for name in re.findall(r"^LB_DECLARE_OPERATION\((\w+)\)", header, re.MULTILINE):
        declared |= {
            f"lb_{name}{end}" for end in ("", "_init", "_describe_outputs", "_scratch_size")
        }
    exported = symbols(library, "--dynamic", "--defined-only")
    public_cpp = {
        name for name in exported if name.startswith("lastbit::") and "detail" not in name
    }
    print(f"exports {len(exported)} symbols, {len(public_cpp)} of them C++")
    return [f"lacks {name}" for name in sorted(declared - exported)] + [
        f"exports {name}" for name in sorted(exported - declared - public_cpp)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["embedded", "shared"])
    parser.add_argument("library", type=Path)
    arguments = parser.parse_args()
    check = embedded_faults if arguments.kind == "embedded" else shared_faults
    if faults := check(arguments.library):
        sys.exit("\n".join(f"{arguments.library.name} {fault}" for fault in faults))


if __name__ == "__main__":
    main()
