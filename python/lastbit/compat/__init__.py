"""Stand-ins for other packages.

Import them by their own names, `lastbit.compat.causal_conv1d` and
`lastbit.compat.causal_conv1d_triton`, or let `install` make them answer to the originals'.
"""

import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Literal

__all__ = ["install", "uninstall"]

StandIn = Literal["causal_conv1d", "causal_conv1d_triton", "fla"]

_VARLEN = {"causal_conv1d.causal_conv1d_varlen": "causal_conv1d.causal_conv1d_varlen"}
# For each stand-in: the names it answers to, the package's first, and the modules that answer.
_ALIASES = {
    "causal_conv1d": {
        "causal_conv1d": "causal_conv1d",
        "causal_conv1d.causal_conv1d_interface": "causal_conv1d.causal_conv1d_interface",
        **_VARLEN,
    },
    "causal_conv1d_triton": {
        "causal_conv1d": "causal_conv1d_triton",
        "causal_conv1d.causal_conv1d_interface": "causal_conv1d_triton",
        **_VARLEN,
    },
    "fla": {name: name for name in ("fla", "fla.ops", "fla.ops.gated_delta_rule")},
}
# For each package that is answered for: its modules that had been imported before.
_displaced: dict[str, dict[str, ModuleType]] = {}


def _remove(package: str) -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] == package]
    return {name: sys.modules.pop(name) for name in names}


def install(stand_in: StandIn = "causal_conv1d", *, replace: bool = False) -> None:
    """Makes `import causal_conv1d`, or `import fla`, give a stand-in, in this process only.

    If a package of that name is installed this raises ImportError, unless `replace` is true.
    Modules that have imported the package already keep what they got.
    """
    if stand_in not in _ALIASES:
        raise ValueError(f"stand_in: expected one of {', '.join(_ALIASES)}, got {stand_in!r}")
    package = next(iter(_ALIASES[stand_in]))
    if package not in _displaced and not replace:
        found = sys.modules.get(package) or importlib.util.find_spec(package)
        if found is not None:
            raise ImportError(f"{package} is installed; pass replace=True to use lastbit's instead")
    modules = {
        alias: importlib.import_module(f"{__name__}.{name}")
        for alias, name in _ALIASES[stand_in].items()
    }
    _displaced.setdefault(package, _remove(package))
    sys.modules.update(modules)


def uninstall() -> None:
    """Undoes every `install`."""
    while _displaced:
        package, modules = _displaced.popitem()
        _remove(package)
        sys.modules.update(modules)
