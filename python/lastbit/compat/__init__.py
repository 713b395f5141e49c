"""Stand-ins for other packages.

Import them by their own names, such as `lastbit.compat.causal_conv1d`, or let `install` make them
answer to the originals'.
"""

import importlib
import importlib.util
import pkgutil
import sys
from types import ModuleType
from typing import Literal, get_args

__all__ = ["install", "uninstall"]

StandIn = Literal["causal_conv1d", "causal_conv1d_triton", "fla", "mamba_ssm"]

# For each package that is answered for: its modules that had been imported before.
_displaced: dict[str, dict[str, ModuleType]] = {}


def _modules_of(stand_in: str) -> dict[str, ModuleType]:
    """By the names that they answer to."""
    root = importlib.import_module(f"{__name__}.{stand_in}")
    if stand_in == "causal_conv1d_triton":
        varlen = "causal_conv1d.causal_conv1d_varlen"
        return {
            "causal_conv1d": root,
            "causal_conv1d.causal_conv1d_interface": root,
            varlen: importlib.import_module(f"{__name__}.{varlen}"),
        }
    found = pkgutil.walk_packages(root.__path__, f"{root.__name__}.")
    modules = [root, *(importlib.import_module(module.name) for module in found)]
    return {module.__name__.removeprefix(f"{__name__}."): module for module in modules}


def _remove(package: str) -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] == package]
    return {name: sys.modules.pop(name) for name in names}


def install(stand_in: StandIn = "causal_conv1d", *, replace: bool = False) -> None:
    """Makes `import causal_conv1d`, `fla` or `mamba_ssm` give a stand-in, in this process only.

    If a package of that name is installed this raises ImportError, unless `replace` is true.
    Modules that have imported the package already keep what they got.
    """
    if stand_in not in get_args(StandIn):
        known = ", ".join(get_args(StandIn))
        raise ValueError(f"stand_in: expected one of {known}, got {stand_in!r}")
    package = stand_in.removesuffix("_triton")
    if package not in _displaced and not replace:
        found = sys.modules.get(package) or importlib.util.find_spec(package)
        if found is not None:
            raise ImportError(f"{package} is installed; pass replace=True to use lastbit's instead")
    modules = _modules_of(stand_in)
    _displaced.setdefault(package, _remove(package))
    sys.modules.update(modules)


def uninstall() -> None:
    """Undoes every `install`."""
    while _displaced:
        package, modules = _displaced.popitem()
        _remove(package)
        sys.modules.update(modules)
