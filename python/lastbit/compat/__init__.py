"""Stand-ins for other packages.

Import them by their own names, such as `lastbit.compat.causal_conv1d`, or let `install` make them
answer to the originals'.
"""

import importlib
import importlib.util
import pkgutil
import sys
from types import ModuleType
from typing import Any, Literal, get_args

from lastbit.compat._finder import Finder

__all__ = ["install", "uninstall"]

StandIn = Literal["causal_conv1d", "causal_conv1d_triton", "fla", "mamba_ssm"]

# For each package that is answered for: its finder, and its modules that had been imported before.
_installed: dict[str, tuple[Finder, dict[str, ModuleType]]] = {}


def _members(module: str) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(importlib.import_module(f"{__name__}.{module}")).items()
        if name in ("__all__", "__getattr__", "__version__")
        or (name[0] != "_" and getattr(value, "__module__", "").startswith(__name__))
    }


def _provided_by(stand_in: str) -> dict[str, dict[str, Any]]:
    """Its members, by the name of the original's module."""
    if stand_in == "causal_conv1d_triton":
        port, varlen = _members(stand_in), "causal_conv1d.causal_conv1d_varlen"
        interface = "causal_conv1d.causal_conv1d_interface"
        return {"causal_conv1d": port, interface: port, varlen: _members(varlen)}
    root = importlib.import_module(f"{__name__}.{stand_in}")
    found = pkgutil.walk_packages(root.__path__, f"{root.__name__}.")
    names = [stand_in, *(module.name.removeprefix(f"{__name__}.") for module in found)]
    return {name: _members(name) for name in names}


def _remove(package: str) -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] == package]
    return {name: sys.modules.pop(name) for name in names}


def install(stand_in: StandIn = "causal_conv1d", *, replace: bool = False) -> None:
    """Makes `import causal_conv1d`, `fla` or `mamba_ssm` give a stand-in, in this process only.

    If a package of that name is installed this raises ImportError, unless `replace` is true. Then
    what the stand-in lacks, such as the layers, comes from that package and calls the stand-in's
    kernels. Modules that have imported the package already keep what they got.
    """
    if stand_in not in get_args(StandIn):
        known = ", ".join(get_args(StandIn))
        raise ValueError(f"stand_in: expected one of {known}, got {stand_in!r}")
    package = stand_in.removesuffix("_triton")
    if package not in _installed and not replace:
        found = sys.modules.get(package) or importlib.util.find_spec(package)
        if found is not None:
            raise ImportError(f"{package} is installed; pass replace=True to use lastbit's instead")
    provided = _provided_by(stand_in)
    if package in _installed:
        _uninstall(package)
    displaced = _remove(package)
    original = importlib.util.find_spec(package)
    if original is not None:
        provided |= importlib.import_module(f"{__name__}._layer_kernels").PROVIDED
    _installed[package] = Finder(package, provided, original), displaced
    sys.meta_path.insert(0, _installed[package][0])


def _uninstall(package: str) -> None:
    finder, displaced = _installed.pop(package)
    sys.meta_path.remove(finder)
    _remove(package)
    sys.modules.update(displaced)


def uninstall() -> None:
    """Undoes every `install`."""
    for package in [*_installed]:
        _uninstall(package)
