"""Finds llama.cpp's programs, and runs them with or without lastbit's backend."""

import os
import shlex
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..native import CORES

ROOT = Path(__file__).resolve().parents[3]
#: What `tools/dev llama` makes, unless LASTBIT_LLAMA_BUILD names another such folder.
BUILD = Path(os.environ.get("LASTBIT_LLAMA_BUILD", ROOT / "build-llama")).absolute()
BIN = BUILD / "bin"
SOURCE = BUILD / "source"


def checked(done: subprocess.CompletedProcess[str]) -> subprocess.CompletedProcess[str]:
    if done.returncode:
        command, printed = shlex.join(map(str, done.args)), (done.stdout + done.stderr)[-3000:]
        raise RuntimeError(f"{command}: status {done.returncode}\n{printed}")
    return done


def run_quietly(*command: object) -> None:
    checked(subprocess.run(list(map(str, command)), capture_output=True, errors="replace"))


def build_variant(project: Path, name: str, target: str, *options: str) -> Path:
    """Builds one target with other options inside BUILD, and returns the folder of programs."""
    source = f"-DLASTBIT_LLAMA_SOURCE={SOURCE.resolve()}"
    run_quietly("cmake", "-S", project, "-B", BUILD / name, source, *options)
    run_quietly("cmake", "--build", BUILD / name, "--target", target, "-j", CORES)
    return BUILD / name / "bin"


@dataclass(frozen=True)
class Engine:
    """One way to run llama.cpp's programs."""

    folder: Path = BIN
    flags: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)

    def command(self, program: str, *arguments: object) -> list[str]:
        return [str(self.folder / program), *self.flags, *map(str, arguments)]

    def environment(self) -> dict[str, str]:
        """GGML_BACKEND_PATH may name another build of the backend, but stock must not load it."""
        inherited = dict(os.environ)
        if "lastbit" not in self.flags:
            inherited.pop("GGML_BACKEND_PATH", None)
        return inherited | dict(self.variables)

    def having(self, **variables: str) -> "Engine":
        return Engine(self.folder, self.flags, {**self.variables, **variables})

    def attempt(self, program: str, *arguments: object) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            self.command(program, *arguments),
            env=self.environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )

    def run(self, program: str, *arguments: object) -> subprocess.CompletedProcess[str]:
        return checked(self.attempt(program, *arguments))


STOCK = Engine()
LASTBIT = Engine(flags=("--device", "lastbit"))
