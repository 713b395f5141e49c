"""What an `as_gpu` block reports, and how it refuses."""

from collections import Counter
from dataclasses import dataclass, field

_CLEAN = """\
Every call lay where the stock GPU is known to agree.
That is known of PyTorch 2.11 on an H100 or an H200."""


class UnknownOperationError(NotImplementedError):
    """Under `as_gpu`, PyTorch was asked for a result whose bits on the GPU lastbit cannot give."""


@dataclass
class GpuReport:
    """The calls of an `as_gpu` block that a stock GPU may answer differently, with their counts."""

    outside: Counter[str] = field(default_factory=Counter)
    """Whatever ran, but is not known to have the GPU's bits, by name and reason."""
    unknown: Counter[str] = field(default_factory=Counter)
    """Calls that `allow_unknown` left to PyTorch. Their bits may depend on the machine."""
    saw_calls: bool = False
    """Whether any call of PyTorch's came under the mode."""

    def __str__(self) -> str:
        lines = [] if self.saw_calls else ["The mode saw no call. It covers only its own thread."]
        for title, calls in (
            ("Outside the range where the stock GPU is known to agree:", self.outside),
            ("Unknown, and left to PyTorch:", self.unknown),
        ):
            lines += [title] if calls else []
            lines += [f"{count:8} x {call}" for call, count in calls.most_common()]
        return "\n".join(lines) or _CLEAN
