"""Writes the manual's tables from committed data, between `<!-- NAME -->` and `<!-- end -->`."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from .peers.rows import Figures
from .peers.tables import sections
from .turns import markdown

ROOT = Path(__file__).resolve().parents[2]
PAGES = [
    ROOT / name
    for name in (
        "README.md",
        "docs/performance.md",
        "docs/reference/cuda.md",
        "docs/guides/llama-cpp.md",
    )
]
EVERY_ROW = Path(__file__).with_name("every_row.md")
TABLES = ROOT / "docs/performance-tables.json"


@dataclass
class Table:
    command: str
    machine: str
    names: list[str]
    numbers: list[str]
    rows: list[list[str]]

    @classmethod
    def read(cls, printed: str, command: str, machine: str) -> "Table":
        """Of a command that prints one table. A line "With ..." names the timed software."""
        lines = re.findall(r"^ *\|(.*)\|$", printed, re.MULTILINE)
        if len(lines) < 3:
            raise SystemExit(f"{command}: expected a table, got {printed!r}")
        header, rule, *rows = ([cell.strip() for cell in line.split("|")] for line in lines)
        machine = ", with ".join([machine, *re.findall(r"^With (.*)", printed, re.MULTILINE)])
        count = rule.count("---")
        return cls(command, machine, header[:count], header[count:], rows)

    def markdown(self) -> str:
        table = markdown(self.names, self.numbers, self.rows)
        return f"{table}\n\nMeasured by `{self.command}` on {self.machine}."


def load_tables() -> dict[str, Table]:
    return {name: Table(**fields) for name, fields in json.loads(TABLES.read_text()).items()}


def save_tables(tables: dict[str, Table]) -> None:
    stored = {name: asdict(table) for name, table in tables.items()}
    text = json.dumps(stored, ensure_ascii=False, indent=1)
    # A row on one line: its cells, and the bracket after them, are the most deeply indented.
    TABLES.write_text(re.sub(r"\n    |\n   (?=\])", "", text) + "\n")


def _llama_summary(table: Table) -> str:
    """The README's excerpt: one format's rows and the mean of all, beside stock alone."""
    header = [*table.names, *table.numbers]
    shown = [i for i, name in enumerate(header) if name.endswith(("Model", "stock", "lastbit"))]
    rows = [row for row in table.rows if row[1] in ("Q4_K_M", "")]
    return markdown(
        ["Model"], [header[i] for i in shown[1:]], ([x[i] for i in shown] for x in rows)
    )


def refreshed(page: str, figures: Figures | None = None) -> str:
    """`figures` takes the place of the committed comparison with the peers."""
    made = sections(figures or Figures.load(ROOT / "docs/performance.json"))
    tables = load_tables()
    made |= {name: table.markdown() for name, table in tables.items()}
    made["llama summary"] = _llama_summary(tables["llama-speed"])
    return re.sub(
        r"<!-- ([\w -]+) -->\n.*?<!-- end -->",
        lambda mark: f"<!-- {mark[1]} -->\n\n{made[mark[1]]}\n\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )


def rewrite() -> None:
    for page in PAGES:
        page.write_text(refreshed(page.read_text()))
