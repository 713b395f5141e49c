"""What a kernel needs to know of the layer that calls it."""

import dataclasses
import threading
from typing import Any

import torch
from torch import Tensor

from lastbit._as_gpu import is_as_gpu
from lastbit._dtypes import PYTHON_NAMES, USUAL_FLOATS
from lastbit._types import Math
from lastbit.transformers._packing import Packing

_DTYPES = tuple(getattr(torch, PYTHON_NAMES[name]) for name in USUAL_FLOATS)
# Keywords of the packages behind the stock functions that change a result, and that no kernel here
# honours. The stock functions get all of a model's keywords, and ignore the others.
_UNSUPPORTED = frozenset((
    *("initial_states", "return_final_states", "final_states_out", "cache_seqlens"),
    *("conv_state_indices", "state_batch_indices", "return_varlen_states"),
    *("z", "scale", "gk", "gv"),
    *("use_gate_in_kernel", "use_beta_sigmoid_in_kernel", "allow_neg_eigval", "state_v_first"),
    *("transpose_state_layout", "head_first", "cp_context"),
))  # fmt: skip


def reason_to_leave(x: Tensor) -> str:
    """Why a call on this tensor is PyTorch's; empty if it is not."""
    if not x.is_cpu and not (x.is_cuda and is_as_gpu()):
        return "not on the CPU, nor on CUDA under as_gpu"
    return "" if x.dtype in _DTYPES else f"in {x.dtype}"


@dataclasses.dataclass
class Setting:
    math: Math
    patch: Any = None  # None where the stock functions are to run.
    layer: Any = None
    cache: Any = None
    packing: Packing | None = None  # Only if a row holds several sequences.
    is_head: bool = False  # Whether the layer is a model around the backbone.
    has_gradients: bool = False  # Of a model. A reentrant checkpoint hides that from its layers.
    is_step: bool = False  # Whether the scan was one token after a cached state.
    scans: int = 0  # So far in this call of the layer.
    served: list[Any] = dataclasses.field(default_factory=list)  # What kept the packing apart.

    def note(self, name: str) -> None:
        """Of a kernel that ran."""
        self.patch._count(name)
        if self.packing is not None:
            self.served.append(name)

    def reason_to_leave(self, x: Tensor, kwargs: dict[str, Any]) -> str:
        for name, value in kwargs.items():
            if name in _UNSUPPORTED and value is not None and value is not False:
                return f"with {name}"
        return reason_to_leave(x)

    def _cache_layer(self) -> Any:
        layers = getattr(self.cache, "layers", ())
        index = getattr(self.layer, "layer_idx", len(layers))
        return layers[index] if index < len(layers) else None

    def cached_state(self) -> Tensor | None:
        """The scan's state after the tokens before this call."""
        return getattr(self._cache_layer(), "recurrent_states", {0: None})[0]

    def may_overwrite(self, state: Tensor | None) -> bool:
        """Whether it is the cache's own, and nothing else will want what it holds now."""
        if state is None or torch.is_grad_enabled() or torch.compiler.is_compiling():
            return False
        is_recorded = getattr(self._cache_layer(), "record_past", True)
        return state is self.cached_state() and not is_recorded


def kept_for_backward(state: Tensor | None) -> Tensor | None:
    """A cache writes the next state over the one that the backward pass will read."""
    return state.clone() if state is not None and torch.is_grad_enabled() else state


class _Running(threading.local):
    setting: Setting | None = None  # Of the innermost marked layer that this thread is in.


running = _Running()
