"""Answers the imports of one package with a stand-in, and with the original for all the rest."""

import importlib
import importlib.abc
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_DISTRIBUTIONS = {"fla": "flash-linear-attention"}


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """`provided` has lastbit's members of each module. `original` is the installed package, if any.

    An original module that lastbit has members of may need a GPU to load. So its code runs only
    once another member is asked for, and then lastbit's take their places again.
    """

    def __init__(
        self, package: str, provided: Mapping[str, Mapping[str, Any]], original: ModuleSpec | None
    ) -> None:
        self.package, self.provided, self.original = package, provided, original

    def _original(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        return self.original if name == self.package else PathFinder.find_spec(name, path or [])

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] != self.package:
            return None
        if name not in self.provided:
            if self.original is not None:
                return None
            distribution = _DISTRIBUTIONS.get(self.package, self.package.replace("_", "-"))
            raise ModuleNotFoundError(
                f"{name} is not in lastbit's stand-in, which has only kernels. Install "
                f"{distribution} too, and call lastbit.compat.install with replace=True"
            )
        original = self._original(name, path)
        origin = original.origin if original else None
        spec = ModuleSpec(name, self, origin=origin, loader_state=original)
        spec.has_location = spec.origin is not None
        # As a package, it sends `from module import missing` to the refusal above.
        if original is None or name == self.package or original.submodule_search_locations:
            spec.submodule_search_locations = [
                *(original and original.submodule_search_locations or ())
            ]
        return spec

    def exec_module(self, module: Any) -> None:
        ours, original = dict(self.provided[module.__name__]), module.__spec__.loader_state
        lazily = ours.pop("__getattr__", None)
        has_run = False

        def find(name: str) -> Any:
            nonlocal has_run
            child = f"{module.__name__}.{name}"
            if child in self.provided or self._original(child, vars(module).get("__path__")):
                return importlib.import_module(child)
            if lazily is not None and name in ours["__all__"]:
                return lazily(name)
            if not has_run and _may_define(original, name):
                has_run = True
                try:
                    original.loader.exec_module(module)
                except BaseException:
                    has_run = False
                    raise
                finally:
                    vars(module).update({x: ours[x] for x in ours if x != "__all__"})
            if name not in vars(module):
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return vars(module)[name]

        vars(module).update(ours, __getattr__=find)


def _may_define(original: Any, name: str) -> bool:
    """Tools probe every module for odd names. FLA's root exports classes without naming them."""
    if original is None or original.origin is None or name.startswith("__"):
        return False
    return name[0].isupper() or name in (original.loader.get_source(original.name) or name)
