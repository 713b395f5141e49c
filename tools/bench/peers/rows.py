"""The measured rows, and the file that gathers them from one run or from several."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

FIXED_COST = "fixed cost"
TENFOLD = "10x length"


@dataclass
class Row:
    op: str
    variant: str
    size: str
    dtype: str
    math: str
    target: str

    @property
    def workload(self) -> str:
        return f"{self.op} {self.variant}".strip()

    @property
    def name(self) -> str:
        """As `lastbit-bench --list` prints it."""
        return f"{self.workload} {self.size} {self.dtype} {self.math}".strip()

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.target

    @property
    def is_tenfold(self) -> bool:
        return self.variant.endswith(TENFOLD)

    @property
    def in_cuda_flavour(self) -> bool:
        """Whether it pays in float32 for the GPU's exact math, which no peer offers."""
        return self.dtype == "f32" and self.math.startswith("cuda")


@dataclass
class LimitRow(Row):
    seconds: float
    fraction_of_limit: float | None
    checks: list[dict[str, Any]]

    def check(self, name: str) -> dict[str, Any] | None:
        return next((check for check in self.checks if check["name"] == name), None)


@dataclass
class PeerRow(Row):
    #: By contender: "python" and "eager"; and where they run, "compiled", "onnxruntime", and
    #: "ggml" with "cpp".
    seconds: dict[str, float]

    @property
    def speedups(self) -> dict[str, float]:
        """Each peer against lastbit called from the same language."""
        ours = {"eager": "python", "compiled": "python", "onnxruntime": "python", "ggml": "cpp"}
        times = self.seconds
        return {peer: times[peer] / times[own] for peer, own in ours.items() if peer in times}

    @property
    def fastest_peer(self) -> str:
        return min(self.speedups, key=self.speedups.__getitem__)

    @property
    def speedup(self) -> float:
        return self.speedups[self.fastest_peer]


@dataclass
class Settings:
    """How the peers are measured."""

    target: str
    threads: int
    #: Beside eager PyTorch: any of "compiled", "ggml" and "onnxruntime".
    peers: list[str]
    #: For a large row. None compiles and verifies without timing.
    seconds: float | None


def title(target: str) -> str:
    return "AVX-512" if target == "avx512" else target.upper()


def _rounded(text: str) -> float:
    return float(f"{float(text):.4g}")


@dataclass
class Figures:
    machine: str
    peer_versions: str = ""
    limits: dict[tuple[str, str], LimitRow] = field(default_factory=dict)
    peers: dict[tuple[str, str], PeerRow] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> "Figures":
        stored = json.loads(path.read_text())
        return cls(
            stored["machine"],
            stored["peer_versions"],
            {row.key: row for row in (LimitRow(**fields) for fields in stored["limits"])},
            {row.key: row for row in (PeerRow(**fields) for fields in stored["peers"])},
        )

    def put_in_order(self, names: list[str]) -> None:
        """Also drops the rows that the benchmark no longer has."""
        keys = [(name, target) for target in self.targets for name in names]
        self.limits = {key: self.limits[key] for key in keys if key in self.limits}
        self.peers = {key: self.peers[key] for key in keys if key in self.peers}

    @property
    def targets(self) -> list[str]:
        """The widest first."""
        return sorted({target for _, target in (*self.limits, *self.peers)}, reverse=True)

    def on(self, target: str) -> "Figures":
        limits = {key: row for key, row in self.limits.items() if row.target == target}
        peers = {key: row for key, row in self.peers.items() if row.target == target}
        return replace(self, limits=limits, peers=peers)

    def save(self, path: Path) -> None:
        """One row a line, so that refreshing a row changes one line."""

        def lines(rows: list[Row]) -> str:
            short = json.loads(json.dumps([asdict(row) for row in rows]), parse_float=_rounded)
            return ",\n".join(json.dumps(row) for row in short)

        path.write_text(
            f'{{"machine": {json.dumps(self.machine)},\n'
            f'"peer_versions": {json.dumps(self.peer_versions)},\n'
            f'"limits": [\n{lines(list(self.limits.values()))}\n],\n'
            f'"peers": [\n{lines(list(self.peers.values()))}\n]}}\n'
        )
