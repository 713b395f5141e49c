#!/usr/bin/env python3
"""Describes what a build offers to programs, as facts that a later release may only add to.

interface.py native BUILD SHARED_LIBRARY > VERSION/native.json
interface.py python > VERSION/python.json       with that release's package on the path
"""

import importlib
import inspect
import json
import pkgutil
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent


def output_of(*command, status=0, folder=None):
    result = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    if result.returncode != status:
        raise RuntimeError(f"{command} ended with {result.returncode}:\n{result.stderr}")
    return result.stdout


def symbols(library):
    """Mangled, so that a C++ function's parameters count too."""
    options = ["--extern-only"] if str(library).endswith(".a") else ["--dynamic"]
    lines = output_of("nm", "--defined-only", *options, library)
    return sorted(set(re.findall(r"^[0-9a-f]+ [TDR] (\S+)$", lines, re.MULTILINE)))


def flags(*command):
    options = output_of(*command, "--help").partition("Examples:")[0]
    return sorted(set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", options)))


def json_keys(value, path=""):
    """The path to every key, such as `.cases[].tensors[].name`."""
    if isinstance(value, list):
        return {key for item in value for key in json_keys(item, f"{path}[]")}
    if not isinstance(value, dict):
        return set()
    paths = {f"{path}.{name}": item for name, item in value.items()}
    return set(paths).union(*(json_keys(item, inner) for inner, item in paths.items()))


def reports(lastbit):
    """The JSON of each command that prints any, with a mismatch, a cause and an error among it."""
    with tempfile.TemporaryDirectory() as folder:

        def run(command, status=0):
            return output_of(lastbit, *command.split(), status=status, folder=folder)

        run("gen swiglu --dtype f32 -o a.safetensors")
        run("gen swiglu --dtype f32 --math portable -o b.safetensors")
        run("gen swiglu --dtype f32 --values special -o c.safetensors")
        run("export a.safetensors --math portable -o d.safetensors")
        return {
            "info": run("info --json"),
            "math": run("math rcp_ftz --sample 1 --json"),
            "check": run("check --json a.safetensors d.safetensors absent.safetensors", 2),
            "compare": run("compare --json a.safetensors c.safetensors", 1),
        }


def programs(build):
    lastbit, bench = Path(build, "bin/lastbit").resolve(), Path(build, "bin/lastbit-bench")
    commands = re.findall(r"^  ([a-z]+) ", output_of(lastbit, "--help"), re.MULTILINE)
    facts = {f"flags of {name}": flags(lastbit, name) for name in commands}
    facts["flags of lastbit"] = flags(lastbit)
    facts["variants"] = re.findall(r"^\w+", output_of(lastbit, "explain"), re.MULTILINE)
    texts = reports(lastbit)
    if bench.exists():
        facts["flags of lastbit-bench"] = flags(bench)
        row = ("--op", "swiglu", "--size", "cache", "--dtype", "bf16", "--time", "0")
        texts["lastbit-bench"] = output_of(bench, "--json", *row)
    for name, text in texts.items():
        facts[f"keys of {name}"] = sorted(json_keys(json.loads(text)))
    return facts


def parameters(function):
    """Each as `name`, `name=default` or, if it is keyword-only, with a `*` in front."""
    found = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            found.append(
                "*" * (parameter.kind is parameter.KEYWORD_ONLY) + parameter.name + default
            )
    return found


def _public_names(module):
    own = [n for n, x in vars(module).items() if getattr(x, "__module__", "") == module.__name__]
    return [name for name in getattr(module, "__all__", own) if not name.startswith("_")]


def package():
    """The parameters of every public function, class and method, by its full name."""
    import torch

    import lastbit

    importlib.import_module("lastbit._torch.operators")
    names = [found.name for found in pkgutil.walk_packages(lastbit.__path__, "lastbit.")]
    facts = {}
    for module in map(importlib.import_module, ["lastbit", *(n for n in names if "._" not in n)]):
        for name in _public_names(module):
            value = getattr(module, name)
            members = {name: value}
            if inspect.isclass(value):
                members = {f"{name}.{n}": x for n, x in vars(value).items() if n[0] != "_"}
                members[name] = vars(value).get("__init__")
            for path, member in members.items():
                signature = parameters(member) if inspect.isfunction(member) else []
                facts[f"{module.__name__}.{path}"] = signature
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("lastbit::"):
            schema = getattr(torch.ops.lastbit, name.removeprefix("lastbit::")).default._schema
            facts[name] = [
                argument.name + f"={argument.default_value}" * argument.has_default_value()
                for argument in schema.arguments
            ]
    return facts


def releases():
    return sorted(path.parent for path in HERE.glob("*/native.json"))


if __name__ == "__main__":
    if sys.argv[1:2] == ["native"]:
        described = programs(sys.argv[2]) | {"symbols": symbols(sys.argv[3])}
    elif sys.argv[1:] == ["python"]:
        described = package()
    else:
        sys.exit(__doc__)
    rows = [
        f" {json.dumps(name)}: {json.dumps(value)}" for name, value in sorted(described.items())
    ]
    print("{", ",\n".join(rows), "}", sep="\n")
