"""The inputs of a test case, with copies that outlast a kernel which works in place."""

from collections.abc import Iterable, Mapping
from typing import Any


def is_torch(tensor: Any) -> bool:
    return hasattr(tensor, "detach")


def _is_tensor(value: Any) -> bool:
    return is_torch(value) or hasattr(value, "__array_interface__")


def _copy(tensor: Any) -> Any:
    return tensor.detach().clone() if is_torch(tensor) else tensor.copy()


def _addresses(tensor: Any) -> range:
    """From its lowest byte to its highest."""
    if is_torch(tensor):
        start, strides = tensor.data_ptr(), [s * tensor.itemsize for s in tensor.stride()]
    else:
        start, strides = tensor.ctypes.data, tensor.strides
    reaches = [(length - 1) * stride for length, stride in zip(tensor.shape, strides, strict=True)]
    below, above = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
    return range(start + below, start + above + tensor.itemsize)


def _bytes(tensor: Any) -> bytes:
    if not is_torch(tensor):
        return bytes(tensor.tobytes())
    import torch

    dense = tensor.detach().cpu().resolve_neg().clone(memory_format=torch.contiguous_format)
    return dense.flatten().view(torch.uint8).numpy().tobytes()


def _holds(tensor: Any, output: Any) -> bool:
    """Whether `output` lies in the tensor's memory, or is a copy of it."""
    if 0 in tensor.shape:
        return False
    mine, theirs = _addresses(tensor), _addresses(output)
    if mine.start < theirs.stop and theirs.start < mine.stop:
        return True
    return tuple(tensor.shape) == tuple(output.shape) and _bytes(tensor) == _bytes(output)


class KeptInputs(dict[str, Any]):
    """A dict that copies each tensor as it is put in."""

    def __init__(self, tensors: Mapping[str, Any] | Iterable[tuple[str, Any]] = ()) -> None:
        self._copies: dict[str, Any] = {}
        self.update(tensors)

    def __setitem__(self, name: str, tensor: Any) -> None:
        super().__setitem__(name, tensor)
        self._copies[name] = _copy(tensor) if _is_tensor(tensor) else None

    def update(self, *others: Any, **named: Any) -> None:
        for name, tensor in dict(*others, **named).items():
            self[name] = tensor

    def __ior__(self, other: Any) -> "KeptInputs":  # type: ignore[override, misc]
        self.update(other)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptInputs, (dict(self),)

    def restore(self, outputs: Iterable[Any]) -> None:
        """Replaces each input that one of `outputs` has overwritten by its former self.

        Any other change to an input is the user's own, and stays.
        """
        tensors = [output for output in outputs if _is_tensor(output)]
        for name, tensor in list(self.items()):
            copy = self._copies.get(name)
            if copy is not None and any(_holds(tensor, output) for output in tensors):
                self[name] = copy

    def originals(self) -> dict[str, Any]:
        """The former self of each input that has changed since it was put in."""
        copies = ((name, self._copies.get(name)) for name in self)
        return {
            name: copy
            for name, copy in copies
            if copy is not None and _bytes(copy) != _bytes(self[name])
        }
