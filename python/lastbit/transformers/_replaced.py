"""A norm or an MLP that lastbit computes, and how a later edit of it is noticed."""

import dataclasses
import itertools
import sys
from types import FunctionType, MethodType
from typing import Any

from torch import Tensor, nn

from lastbit._torch.hooks import is_exporting, without_modes
from lastbit.transformers import _sources
from lastbit.transformers._layers import EPSILONS, MLPS, Mlp, Norm, find_mlp, find_norm
from lastbit.transformers._scopes import Stock, has_changed


def is_candidate(layer: nn.Module) -> bool:
    kind = type(layer)
    is_named_so = "RMSNorm" in kind.__name__ or kind.__name__.endswith("MLP")
    return is_named_so and kind.__module__.startswith("transformers") and "forward" in vars(kind)


def _value(attribute: Any) -> Any:
    return attribute.__func__ if isinstance(attribute, MethodType) else attribute


def _facts(layer: nn.Module, forward: Any, free: set[str]) -> dict[str, Any]:
    """The layer's attributes that `forward` reads, itself or in its methods, but for `free`."""
    facts: dict[str, Any] = {}
    waiting = [forward]
    for function in waiting:
        for name in sorted(_sources.names_in(function.__code__) - free - facts.keys()):
            if hasattr(layer, name) and not hasattr(nn.Module, name):
                facts[name] = _value(getattr(layer, name))
                if isinstance(getattr(layer, name), MethodType) and hasattr(
                    facts[name], "__code__"
                ):
                    waiting.append(facts[name])
    return facts


def _holds(facts: dict[str, Any], layer: Any) -> bool:
    for name, known in facts.items():
        value = _value(getattr(layer, name, None))
        if value is not known and (type(value) not in (int, float, str) or value != known):
            return False
    return True


@dataclasses.dataclass
class Replaced:
    """The role of a norm or an MLP. It keeps its form only while it is as it was when tried."""

    form: Norm | Mlp
    digest: str
    facts: dict[str, Any]
    activation_facts: dict[str, Any]

    def __call__(
        self, patch: Any, layer: Any, stock: Stock, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        if not patch.export and is_exporting():
            return stock.forward(layer, *args, **kwargs)
        result: Tensor | str
        if not args or len(args) > 2 or (kwargs and [*kwargs] != ["gate"]):
            result = "called with keywords"
        elif (
            stock.digest != self.digest
            or not _holds(self.facts, layer)
            or not _holds(self.activation_facts, self.facts.get("act_fn"))
        ):
            result = "edited after patch"
        else:
            result = has_changed(stock.module, stock.helpers) or self.form.run(
                patch.math, layer, *args, **kwargs
            )
        if isinstance(result, str):
            patch._count(self.form.name, result)
            return stock.forward(layer, *args, **kwargs)
        patch._count(self.form.name)
        return result


def find_role(layer: nn.Module, forms: dict[Any, Any]) -> Replaced | None:
    """For a layer that `is_candidate`. With `forms`, layers that are built alike are tried once."""
    kind = type(layer)
    forward = _sources.plain(kind.forward)
    if _sources.helpers(forward, vars(sys.modules[kind.__module__])) is None:
        return None
    facts = _facts(layer, forward, {"weight", *EPSILONS, *itertools.chain(*MLPS)})
    activation, of_activation = facts.get("act_fn"), {}
    if isinstance(activation, nn.Module):
        of_activation = _facts(activation, type(activation).forward, set())
        of_activation["forward"] = _value(activation.forward)
    if any(
        isinstance(x, Tensor) or (isinstance(x, FunctionType) and not _sources.is_stock(x))
        for x in facts.values()
    ):
        return None
    plain = [x for x in vars(layer).items() if isinstance(x[1], (int, float, str, type(None)))]
    parts = [(name, x.shape) for name, x in layer.named_parameters(recurse=False)]
    key = (kind, repr([facts, of_activation, plain, parts]))
    if key not in forms:
        with without_modes():
            forms[key] = (find_norm if "RMSNorm" in kind.__name__ else find_mlp)(layer, forward)
    return forms[key] and Replaced(forms[key], _sources.digest(forward), facts, of_activation)
