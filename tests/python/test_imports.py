"""Imports go one way, as docs/internals/architecture.md says, and never in a circle."""

import ast
import graphlib
import re

import pytest

from support import ROOT

# A folder may use itself and the layers before its own. The longest matching name decides.
LAYERS = [
    ["core"],
    ["simd", "gpu"],
    ["engines", "tools/command", "tools/describe"],
    ["python"],
    ["tools"],
]
INCLUDE_FOLDERS = ["", "core/include", "core/src", "tools", "tools/command", "tools/bench"]


def sources(*suffixes):
    folders = [ROOT / name for name in ("core", "simd", "gpu", "engines", "tools", "python")]
    return [path for folder in folders for path in folder.rglob("*") if path.suffix in suffixes]


def included_by(path):
    for name in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE):
        places = [path.parent / name, *[ROOT / folder / name for folder in INCLUDE_FOLDERS]]
        yield from [place.resolve() for place in places if place.is_file()][:1]


def file_of(module):
    stems = [folder.joinpath(*module.split(".")) for folder in (ROOT / "python", ROOT)]
    endings = (".py", ".pyi", "/__init__.py")
    files = [stem.parent / (stem.name + ending) for stem in stems for ending in endings]
    return next((path for path in files if path.is_file()), None)


def imported_by(path):
    """Also inside functions, where a circle does not stop Python."""
    package = ".".join(path.parent.relative_to(ROOT).parts).removeprefix("python.")
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from filter(None, [file_of(alias.name) for alias in node.names])
        elif isinstance(node, ast.ImportFrom):
            parents = [package.rsplit(".", node.level - 1)[0]] if node.level else []
            module = ".".join([*parents, *filter(None, [node.module])])
            files = [file_of(f"{module}.{alias.name}") or file_of(module) for alias in node.names]
            yield from filter(None, files)


@pytest.fixture(scope="module")
def uses():
    native = {path: {*included_by(path)} for path in sources(".h", ".hpp", ".cpp", ".cu", ".cuh")}
    graph = native | {path: {*imported_by(path)} for path in sources(".py")}
    assert sum(map(len, graph.values())) > 1000
    return graph


def place_of(path):
    name = path.relative_to(ROOT).as_posix()
    if name.startswith("tools/ops/") and path.suffix != ".py":
        name = "tools/command/"  # The models that diagnose a kernel are part of the command.
    places = [(depth, folder) for depth, layer in enumerate(LAYERS) for folder in layer]
    return max([p for p in places if name.startswith(p[1] + "/")], key=lambda p: len(p[1]))


def test_a_folder_uses_only_earlier_layers(uses):
    backwards = [
        f"{path} uses {used}"
        for path in uses
        for used in uses[path]
        if place_of(used) != place_of(path) and place_of(used)[0] >= place_of(path)[0]
    ]
    assert backwards == []


def test_no_file_depends_on_itself(uses):
    graphlib.TopologicalSorter(uses).prepare()  # Its error lists the circle.


def test_only_one_file_knows_pytorchs_private_names():
    private = re.compile(r"\btorch(?!\.ops\.)(\.\w+)*\._[a-zA-Z]|from torch[\w.]* import _")
    files = [path for path in sources(".py") if path.is_relative_to(ROOT / "python")]
    assert [path.name for path in files if private.search(path.read_text())] == ["hooks.py"]
