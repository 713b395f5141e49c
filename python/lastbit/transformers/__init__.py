"""Runs a transformers model's convolutions, scans, norms, gates and RoPE on lastbit's kernels."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["Patch", "patch", "unpatch"]

if TYPE_CHECKING:
    from lastbit.transformers._patch import Patch, patch, unpatch
else:

    def __getattr__(name: str) -> object:
        # On first use, since `import lastbit` must work without PyTorch.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}._patch"), name)
