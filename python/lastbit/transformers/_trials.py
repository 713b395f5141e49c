"""Runs a stock function beside its kernel on small inputs: its name alone proves nothing."""

import copy
import inspect
import logging
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from lastbit.transformers._setting import Setting

Call = dict[str, Any]
Shape = tuple[int, ...]

_FALLBACKS = logging.getLogger("transformers.integrations.hub_kernels")


def draw(*shape: int, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator, device="cpu", dtype=torch.float32)


def attempt(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The result, or the error of a stock function that does not take these."""
    quiet = logging.Filter("nothing")  # transformers would warn that its slow path runs.
    _FALLBACKS.addFilter(quiet)
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return function(*args, **kwargs)
    except Exception as error:
        return error
    finally:
        _FALLBACKS.removeFilter(quiet)


class _Cache(SimpleNamespace):
    def get_recurrent_state(self, *args: Any, **kwargs: Any) -> Any:
        return self.state

    def get_recurrent_states_to_keep(self, index: int) -> int:
        return 0

    def update_recurrent_state(self, state: Tensor, *args: Any, **kwargs: Any) -> None:
        self.state = state


def _usual(*shape: int, seed: int = 0) -> Tensor:
    """Three rows."""
    return draw(3, *shape, seed=seed)


def _rows(*shape: int, seed: int = 1) -> Tensor:
    """One so small that an `eps` shows, an ordinary one and a large one."""
    sizes = torch.tensor([1e-3, 1, 100], dtype=torch.float32)
    return _usual(*shape, seed=seed) * sizes.view(3, *[1] * len(shape))


def _convolutions(tokens: int) -> list[Call]:
    given: Call = {"hidden_states": _rows(6, tokens), "weight": draw(6, 4, seed=2)}
    given |= {"conv_state": _rows(6, 4, seed=3)} if tokens == 1 else {}
    with_bias = given | {"bias": draw(6, seed=4)}
    return [given, with_bias | {"activation": "silu"}, with_bias | {"activation": "relu"}]


def _delta_rules(tokens: int, *decays: int) -> list[Call]:
    given: Call = {"query": _rows(tokens, 2, 8), "value": _rows(tokens, 2, 4, seed=2)}
    given |= {
        "g": -_usual(tokens, 2, *decays).abs(),
        "beta": 2 * _usual(tokens, 2, seed=3).sigmoid(),
    }
    bare: Call = {
        "key": _usual(tokens, 2, 8) / 8,
        "initial_state": None,
        "output_final_state": False,
    }
    full: Call = {"key": _rows(tokens, 2, 8, seed=4), "initial_state": _rows(2, 8, 4, seed=5)}
    full.update(output_final_state=True, use_qk_l2norm_in_kernel=True)
    return [given | bare, given | full]


def _scans(x: Shape, dt: Shape, A: Shape, keys: Shape, needed: Call, options: Call) -> list[Call]:
    given: Call = {"hidden_states": _rows(*x), "A": -draw(*A, seed=2).exp(), **needed}
    given.update(B=_usual(*keys, seed=3), C=_usual(*keys, seed=4))
    return [given | {"dt": _usual(*dt).abs()}, given | options | {"dt": 3 * _usual(*dt)}]


def _scan_steps(x: Shape, keys: Shape) -> list[Call]:
    options = {"D": draw(*x, seed=5), "dt_bias": draw(*x, seed=6), "dt_softplus": True}
    state = {"state": _rows(*x, 5, seed=7)}
    return _scans(x, x, (*x, 5), keys, state, options | {"z": _usual(*x, seed=8)})


def _mamba_scans() -> list[Call]:
    options = {"D": draw(4, seed=5), "delta_bias": draw(4, seed=6), "z": _usual(4, 9, seed=7)}
    flags = {"delta_softplus": True, "return_last_state": True}
    return _scans((4, 9), (4, 9), (4, 5), (5, 9), {}, options | flags)


def _mamba2_scans() -> list[Call]:
    options: Call = {"D": draw(4, seed=5), "dt_bias": draw(4, seed=6), "dt_limit": (0.1, 2.0)}
    options.update(initial_states=_rows(4, 2, 5), dt_softplus=True, return_final_states=True)
    return _scans((70, 4, 2), (70, 4), (4,), (70, 2, 5), {"chunk_size": 32}, options)


def _cached_scans(has_heads: bool) -> list[Call]:
    """Without a cache, into an empty one, and one token after a state."""
    bias, keys = draw(4, seed=2), 10 if has_heads else 5
    mixer = SimpleNamespace(D=draw(4, seed=3), dt_bias=bias, dt_proj=SimpleNamespace(bias=bias))
    mixer.A_log = draw(4, seed=4) if has_heads else draw(4, 5, seed=4)
    vars(mixer).update(num_heads=4, head_dim=2, n_groups=2, ssm_state_size=5, chunk_size=4)
    vars(mixer).update(layer_idx=0, use_mambapy=False, use_associative_scan=False)
    vars(mixer).update(intermediate_size=8, time_step_limit=(1e-9, 1e9))

    def call(T: int, cache: _Cache | None) -> Call:
        given = {
            "module": mixer,
            "cache": cache,
            "B": _usual(T, keys, seed=5),
            "C": _usual(T, keys, seed=6),
        }
        if has_heads:
            return given | {"hidden_states": _rows(T, 8), "dt": 3 * _usual(T, 4)}
        given["gate"] = _usual(4, T, seed=7)
        return given | {"hidden_states": _rows(4, T), "time_step": 3 * _usual(4, T)}

    state = _rows(4, 2, 5, seed=8) if has_heads else _rows(4, 5, seed=8)
    return [call(9, None), call(9, _Cache(state=None)), call(1, _Cache(state=state))]


# 70 tokens reach into a second chunk.
_CALLS: dict[str, Callable[[], list[Call]]] = {
    "causal_conv1d_fn": lambda: _convolutions(70),
    "causal_conv1d_update": lambda: _convolutions(1),
    "torch_chunk_gated_delta_rule": lambda: _delta_rules(70),
    "torch_recurrent_gated_delta_rule": lambda: _delta_rules(2),
    "chunk_kimi_delta_attention": lambda: _delta_rules(70, 8),
    "recurrent_kimi_delta_attention": lambda: _delta_rules(2, 8),
    "mamba_selective_scan": _mamba_scans,
    "mamba_selective_state_update": lambda: _scan_steps((4,), (5,)),
    "mamba2_chunk_scan": _mamba2_scans,
    "mamba2_selective_state_update": lambda: _scan_steps((4, 2), (2, 5)),
    "mamba_scan_forward": lambda: _cached_scans(has_heads=False),
    "mamba2_scan_forward": lambda: _cached_scans(has_heads=True),
}


def _outcome(function: Callable[..., Any], given: dict[str, Any], *first: Any) -> list[Any]:
    """The results, and the states that a call may have changed."""
    given = copy.deepcopy(given)
    results = attempt(function, *first, **given)
    cached = getattr(given.get("cache"), "state", None)
    results = results if isinstance(results, tuple) else (results,)
    return [*results, given.get("state"), given.get("conv_state"), cached]


def _is_near(stock: Any, ours: Any) -> bool:
    if not isinstance(stock, Tensor) or not isinstance(ours, Tensor):
        return stock is None and ours is None
    if (stock.shape, stock.dtype) != (ours.shape, ours.dtype):
        return False
    errors, sizes = ((x.abs().flatten(1).amax(1)) for x in (stock - ours, ours))
    return bool((errors <= 1e-4 * sizes).all())


def agrees(name: str, stock: Callable[..., Any], kernel: Callable[..., Any]) -> bool:
    """Whether the kernel of that name takes what `stock` takes, and gives the same."""
    known, taken = inspect.signature(kernel).parameters, inspect.signature(stock).parameters
    if name not in _CALLS:  # It stands for a function that does nothing.
        return attempt(stock, *[None] * (len(taken) - 1)) is None
    if [*taken] != [x for x in known if x in taken]:
        return False
    for given in _CALLS[name]():
        theirs, ours = _outcome(stock, given), _outcome(kernel, given, Setting("portable"))
        if len(theirs) != len(ours) or not all(map(_is_near, theirs, ours)):
            return False
    return True
