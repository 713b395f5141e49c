"""Reads the fenced blocks of a Markdown page. docs/internals/development.md has the markers."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RUNNABLE = {"c", "cpp", "python", "sh"}
INERT = {"cmake", "json", "text"}
NOT_RUN_HERE = {"file", "from", "run by"}

_BLOCK = re.compile(
    r"^(?: *<!-- example: (?P<marker>[^\n]*?) -->\n+)?"
    r"(?P<indent> *)```(?P<tag>[^\n]*)\n(?P<code>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)
_MARKER = re.compile(r"(exit|file|append|needs|from|run by) (.+)")


class ExampleError(Exception):
    pass


@dataclass
class Example:
    line: int
    tag: str
    code: str
    marker: str = ""
    argument: str = ""
    output: str = ""

    def commands(self) -> list[str]:
        """A shell block's lines, joined where they continue, without comments."""
        lines = (line.split("#")[0] for line in self.code.replace("\\\n", " ").splitlines())
        return [" ".join(line.split()) for line in lines if line.strip()]


def all_pages() -> list[Path]:
    front = [ROOT / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")]
    return front + sorted(ROOT.glob("docs/**/*.md"))


def without_blocks(text: str) -> str:
    return _BLOCK.sub("", text)


def read_examples(page: Path) -> list[Example]:
    """Returns the blocks that are run or checked, each with the `output` block that follows it."""
    text = page.read_text(encoding="utf-8")
    examples: list[Example] = []
    for block in _BLOCK.finditer(text):
        line = text.count("\n", 0, block.start("tag")) + 1
        example = Example(line, block["tag"], textwrap.dedent(block["code"]))
        if block["marker"]:
            marker = _MARKER.fullmatch(block["marker"])
            if not marker or (marker[1] == "needs" and marker[2] != "gpu"):
                raise ExampleError(f"line {line}: unknown marker '{block['marker']}'")
            example.marker, example.argument = marker.groups()
        if example.tag == "output":
            if not examples or examples[-1].output:
                raise ExampleError(f"line {line}: output without an example before it")
            if examples[-1].marker in NOT_RUN_HERE:
                raise ExampleError(f"line {line}: output of an example that is not run here")
            examples[-1].output = example.code
        elif example.tag in RUNNABLE or example.marker in NOT_RUN_HERE:
            examples.append(example)
        elif example.tag not in INERT:
            tags = ", ".join(sorted(RUNNABLE | INERT | {"output"}))
            raise ExampleError(f"line {line}: expected one of the tags {tags}, got '{example.tag}'")
    if re.search(r"^ *```", without_blocks(text), re.MULTILINE):
        raise ExampleError("a fenced block is not closed")
    if len(re.findall(r"^ *<!-- example:", text, re.MULTILINE)) > sum(
        bool(example.marker) for example in examples
    ):
        raise ExampleError("a marker does not stand directly before an example")
    return examples


def require_lines(expected: str, text: str, source: str) -> None:
    """Each expected line must be in `text`, in order. Spacing is free; `...` matches anything."""
    lines = (" ".join(line.split()) for line in text.splitlines())
    for line in filter(str.strip, expected.splitlines()):
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        if line.strip() != "..." and not any(re.fullmatch(pattern, found) for found in lines):
            raise ExampleError(f"expected the line '{line}' in {source}:\n{text}")
