"""Drives llama-digests, and notes the digest of every position of one watched text."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

#: ggml's numbers.
CACHES = {"f32": 0, "f16": 1, "Q8_0": 8, "bf16": 30}
#: Kimi Linear's graph aborts unless the number of slots divides `ubatch`.
DEFAULTS = dict(ubatch=510, slots=1, snapshots=0, threads=1, unified=0, ring=0, flash=-1, cache=1)
#: Of `save` and `load`: only what cannot be rolled back, as in the server's checkpoints.
WHOLE, CHECKPOINT = 0, 1

#: Faults of llama.cpp's own graphs, on any backend: this one aborts on several slots in a batch,
ONE_SLOT_A_BATCH = ("plamo2-dense",)
#: and this one returns the wrong rows unless every token's logits are wanted.
ALL_LOGITS = ("cogvlm-dense",)


class Stopped(Exception):
    """The driver ended. The text is its log."""


class Refused(Stopped):
    pass


def token(text, position, vocabulary):
    """Text 0 is the watched one."""
    return ((position + 1) * 2654435761 + text * (position + 7) * 40503 >> 7) % vocabulary


class Session:
    """One loaded model. `settings` hold for all of its contexts."""

    def __init__(self, engine, model, emulator=(), **settings):
        self.mixes_slots = model.stem not in ONE_SLOT_A_BATCH
        self.skips_logits = model.stem not in ALL_LOGITS
        self.settings = DEFAULTS | settings
        self.folder = tempfile.TemporaryDirectory()
        self.log = Path(self.folder.name, "log")
        self.file = Path(self.folder.name, "state")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*emulator, *engine.command("llama-digests", model)],
                env=engine.environment() | {"GGML_NO_BACKTRACE": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.seen = []

    def __enter__(self):
        self.vocabulary, self.window = map(int, self.ask("model"))
        return self

    def __exit__(self, failure, *_):
        self.process.communicate()
        log = self.log.read_text(errors="replace")
        self.folder.cleanup()
        assert failure or self.process.returncode == 0, log

    def ask(self, *words):
        with contextlib.suppress(BrokenPipeError):
            print(*words, file=self.process.stdin, flush=True)
        if answer := self.process.stdout.readline():
            return answer.split()
        status, log = self.process.wait(), self.log.read_text(errors="replace")
        log = "\n".join(dict.fromkeys(log.splitlines()))
        refused = status == 1 and "lastbit: refused" in log
        raise (Refused if refused else Stopped)(f"{words[0]}: status {status}\n{log[-3000:]}")

    def succeeds(self, *words):
        return self.ask(*words) == ["yes"]

    def open(self, **changes):
        """A new context. Returns whether it remembers tokens, as an encoder's does not."""
        settings = self.settings | changes
        settings["cells"] = 512 * settings["slots"]
        return self.succeeds("context", *(x for pair in settings.items() for x in pair))

    def decode(self, entries, wanted=lambda position: True):
        """One batch. An entry is a slot, a text and a position."""
        slots = sorted({entry[0] for entry in entries})
        if len(slots) > 1 and not self.mixes_slots:
            for slot in slots:
                self.decode([entry for entry in entries if entry[0] == slot])
            return
        outputs = [entry for entry in entries if not self.skips_logits or wanted(entry[2])]
        rows = [
            (slot, x, token(text, x, self.vocabulary), int((slot, text, x) in outputs))
            for slot, text, x in entries
        ]
        digests = self.ask("decode", *(x for row in rows for x in row))
        for (_, text, position), digest in zip(outputs, digests, strict=True):
            if text == 0:
                self.seen.append((position, digest))

    def feed(self, start, end, slot=0, text=0, step=None):
        step = step or max(end - start, 1)
        for first in range(start, end, step):
            self.decode([(slot, text, x) for x in range(first, min(first + step, end))])

    def run(self, schedule, length):
        """The positions and digests that the watched text got."""
        self.seen = []
        schedule(self, length)
        assert self.seen and "nan" not in dict(self.seen).values()
        return self.seen
