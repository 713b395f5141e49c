"""Defines `torch.ops.lastbit` as soon as both packages are imported, in either order.

A saved program names the operators, so they must exist before `torch.export.load` reads it.
"""

import importlib
import importlib.abc
import importlib.util
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


def register_torch_operators() -> None:
    """Imports PyTorch and defines `torch.ops.lastbit`. Importing both packages does the same."""
    importlib.import_module("torch")
    importlib.import_module("lastbit._torch.operators")


def _register_or_warn() -> None:
    try:
        register_torch_operators()
    except Exception as error:  # An old PyTorch must not stop its own import, or NumPy's users.
        warnings.warn(f"lastbit could not define its PyTorch operators: {error}", stacklevel=2)


class _AfterTorch(importlib.abc.MetaPathFinder):
    """Lets the other finders find PyTorch, and registers the operators once it has loaded."""

    _asking = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch" or self._asking:
            return None
        self._asking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._asking = False
        if spec is None or spec.loader is None:
            return spec
        loader, execute = spec.loader, spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:  # A loader may serve other modules too.
                del loader.exec_module
                sys.meta_path.remove(self)
                if "lastbit._torch.operators" not in sys.modules:
                    _register_or_warn()

        loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


def register_with_torch() -> None:
    if sys.modules.get("torch") is None:
        sys.meta_path.insert(0, _AfterTorch())
    else:
        _register_or_warn()
