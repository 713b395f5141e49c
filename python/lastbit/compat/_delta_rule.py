"""What FLA's chunked and recurrent forms share. One kernel serves both, to the bit."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from lastbit._ops import _forms
from lastbit._ops.elementwise import elementwise
from lastbit._ops.gdn_gating import gdn_gating
from lastbit.compat._options import refuse

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_NAME = "gated_delta_rule"
_K_FIRST = _forms.GatedDeltaRule()
_V_FIRST = _forms.GatedDeltaRule(dict.fromkeys(("initial_state", "final_state"), ("NHVK", "NHKV")))
# The positional order of `lastbit.chunk_gated_delta_rule`, which the stand-in takes too.
_LASTBIT_ORDER = (
    *("q", "k", "v", "g", "beta", "scale", "initial_state", "output_final_state"),
    *("use_qk_l2norm_in_kernel", "cu_seqlens"),
)


def also_in_lastbits_order(
    is_that_order: Callable[[tuple[Any, ...]], bool],
) -> Callable[[Callable[_Parameters, _Result]], Callable[_Parameters, _Result]]:
    def decorate(function: Callable[..., _Result]) -> Callable[..., _Result]:
        @functools.wraps(function)
        def either(*args: Any, **kwargs: Any) -> _Result:
            if len(args) <= len(_LASTBIT_ORDER) and is_that_order(args):
                return function(**dict(zip(_LASTBIT_ORDER, args, strict=False)), **kwargs)
            return function(*args, **kwargs)

        return either

    return decorate


def float32(x: Any) -> Any:
    return x.float() if hasattr(x, "float") else x.astype("float32")


def _filled(model: Any, shape: tuple[int, ...], value: float) -> Any:
    if hasattr(model, "new_full"):
        return model.new_full(shape, value)
    import numpy as np

    return np.full(shape, value, model.dtype)


def log_decay(g: Any, A_log: Any, dt_bias: Any) -> Any:
    """`-exp(A_log) * softplus(g + dt_bias)` in float32, for `g[..., H]`."""
    if A_log is None or g is None:
        name = "A_log" if A_log is None else "g"
        raise ValueError(f"{_NAME}: {name}: expected a tensor for use_gate_in_kernel, got none")
    rows = g.reshape(-1, g.shape[-1])
    bias = _filled(A_log, A_log.shape, 0) if dt_bias is None else dt_bias
    return gdn_gating(rows, rows, A_log, bias)[0].reshape(g.shape)


def key_log_decay(g: Any, A_log: Any, dt_bias: Any, lower_bound: float | None) -> Any:
    """KDA's gate in float32, for `g[..., H, K]`, `A_log[H]` and `dt_bias[H * K]`."""
    if A_log is None:
        raise ValueError(f"{_NAME}: A_log: expected a tensor for use_gate_in_kernel, got none")
    shifted = float32(g) if dt_bias is None else float32(g) + dt_bias.reshape(g.shape[-2:])
    rates = elementwise(float32(A_log), "exp_fast").reshape(g.shape[-2], 1)
    if lower_bound is None:
        return -rates * elementwise(shifted, "softplus_precise")
    return lower_bound * elementwise(rates * shifted, "sigmoid_fast")


def scan(
    tensors: tuple[Any, Any, Any, Any, Any],
    *,
    scale: float | None,
    initial_state: Any,
    output_final_state: bool,
    l2norm: bool,
    beta_sigmoid: bool,
    allow_neg_eigval: bool,
    state_v_first: bool,
    cu_seqlens: Any,
    others: dict[str, Any],
) -> tuple[Any, Any]:
    """`tensors` is `(q, k, v, g, beta)`, and `others` the caller's unnamed keywords, used up here.

    A `g` with four axes has a decay for each key channel.
    """
    q, k, v, g, beta = tensors
    others.pop("chunk_size", None)
    others.pop("cu_seqlens_cpu", None)
    if "transpose_state_layout" in others:
        renamed = "transpose_state_layout is FLA's old name for state_v_first"
        if state_v_first:
            raise ValueError(f"{_NAME}: {renamed}: expected one of them, got both")
        warnings.warn(renamed, DeprecationWarning, stacklevel=4)
        state_v_first = others.pop("transpose_state_layout")
    refuse(_NAME, **others)
    if allow_neg_eigval and not beta_sigmoid:
        expected = "use_beta_sigmoid_in_kernel=True too"
        raise ValueError(f"{_NAME}: allow_neg_eigval: expected {expected}, got it alone")
    if g is None and hasattr(v, "shape"):
        g = _filled(v, v.shape[:-1], 0)
    if beta is None and hasattr(v, "shape"):
        beta = _filled(v, v.shape[:-1], 1)
    if getattr(beta, "ndim", 0) == 4:
        expected = "[B, T, HV], since lastbit has no rate for each value channel"
        raise NotImplementedError(f"{_NAME}: beta: expected {expected}, got {list(beta.shape)}")
    if beta_sigmoid:
        beta = elementwise(float32(beta), "sigmoid_fast")
        beta = beta * 2 if allow_neg_eigval else beta
    by_head, by_key = (None, g) if getattr(g, "ndim", 0) == 4 else (g, None)
    y, state = (_V_FIRST if state_v_first else _K_FIRST).call(
        q,
        k,
        v,
        g=by_head,
        gk=by_key,
        beta=beta,
        initial_state=initial_state,
        cu_seqlens=cu_seqlens,
        final_state=bool(output_final_state),
        scale=scale,
        l2norm=l2norm,
    )
    if state is not None and (state_v_first or initial_state is not None):
        state = state.contiguous() if hasattr(state, "contiguous") else state.copy()
    return y, state
