from dataclasses import dataclass


@dataclass(frozen=True)
class Description:
    """What the package knows of an operation. `_catalog.py` is generated with the values."""

    family: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    options: dict[str, str]  # With their types in an operator's schema.
    axes: dict[str, tuple[str, ...]]
    indices: tuple[str, ...]
    #: The inputs that it may update, each with the output that replaces it, if there is one.
    states: dict[str, str | None]
    #: The states that `state_indices` picks rows of.
    pools: tuple[str, ...]
    #: The inputs and options that came after its first release.
    added: tuple[str, ...]
    #: The results that hold nothing but elements of these inputs.
    moved: dict[str, tuple[str, ...]]
    #: A new output has the memory order of this input, so that a layout survives a call.
    memory_order: dict[str, str]
    #: The options that a given output can stand for: its name, and its axis.
    length_options: dict[str, tuple[str, int]]
    gradient: str  # "formula", "kernel" or "none".
