"""What makes a program run otherwise beside a GPU, although no operator's arguments show it."""

import sys
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from lastbit._torch import hooks
from lastbit._torch.as_gpu.operands import FLOATS

# The names of each module's buffers that were computed under the mode, and so alike everywhere.
_made_in_a_block: weakref.WeakKeyDictionary[nn.Module, set[str]] = weakref.WeakKeyDictionary()


def doubt_of_step(optimizer: torch.optim.Optimizer) -> str | None:
    groups = optimizer.param_groups
    if all(group.get("foreach", False) is not None or group.get("fused") for group in groups):
        return None
    return f"{type(optimizer).__name__}.step: a GPU takes other formulas unless foreach=False"


def remember_buffer(module: nn.Module, name: str) -> None:
    # A buffer that is only assigned again may be the old one, moved or converted.
    if not hasattr(module, name):
        _made_in_a_block.setdefault(module, set()).add(name)


def running_model() -> nn.Module | None:
    """The outermost module whose `forward` this thread is in."""
    frame: FrameType | None = sys._getframe()
    outermost = None
    while frame is not None:
        outermost = frame if frame.f_code is hooks.MODULE_CALL else outermost
        frame = frame.f_back
    return None if outermost is None else outermost.f_locals["self"]


def _was_replaced(module: nn.Module, name: str, buffer: Tensor) -> bool:
    """Whether a rotary embedding of transformers' holds other values than this host gives it."""
    if "inv_freq" not in name or next(module.parameters(), None) is not None:
        return False
    kind: Any = type(module)
    try:
        made = getattr(kind(module.config), name)
        return not any(buffer.cpu().float().equal(made.to(dtype).float()) for dtype in FLOATS)
    except (AttributeError, TypeError, RuntimeError):
        return False


def doubts_of_model(model: nn.Module) -> Iterator[str]:
    """Tables that no checkpoint holds come from the host's `pow` or `sin`, whose bits vary."""
    for module in model.modules():
        for name, buffer in module.named_buffers(recurse=False):
            is_unsaved = name in hooks.unsaved_buffers(module) or "inv_freq" in name
            if not is_unsaved or name in _made_in_a_block.get(module, ()) or buffer.is_meta:
                continue
            if buffer.ndim == 0 or not buffer.is_floating_point() or buffer.equal(buffer.round()):
                continue
            if not name.startswith("original_") and not _was_replaced(module, name, buffer):
                reason = "computed before the block, with bits that depend on the processor"
                yield f"{type(module).__name__}.{name}: {reason}"
