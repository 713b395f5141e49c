"""What the functions with serving states share."""

from typing import Any


def flags(values: Any) -> Any:
    """`has_initial_state` as integers, which is what the library takes."""
    if values is None:
        return None
    if isinstance(values, (list, tuple)):
        return [int(value) if isinstance(value, bool) else value for value in values]
    if not str(getattr(values, "dtype", "")).endswith("bool"):
        return values
    return values.int() if hasattr(values, "is_cuda") else values.astype("int32")


def final(final_state: Any, initial_state: Any, state_indices: Any) -> Any:
    """What `Form.run` is to do with a state. With slots it changes in place."""
    if final_state is not None and not isinstance(final_state, bool):
        return final_state
    return bool(final_state) if state_indices is None or initial_state is None else initial_state
