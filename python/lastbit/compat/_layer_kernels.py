"""The kernels that the originals' layers call around a scan, so that those run on a CPU too."""

import functools
from typing import Any

from lastbit._ops.causal_conv1d import causal_conv1d, causal_conv1d_update
from lastbit._ops.fused_rms_norm import fused_rms_norm
from lastbit._ops.norms import layer_norm
from lastbit._ops.swiglu import swiglu
from lastbit.compat._options import refuse


def _convolve(
    x: Any,
    weight: Any,
    bias: Any = None,
    residual: Any = None,
    initial_state: Any = None,
    output_final_state: bool | None = False,
    activation: str | None = None,
    backend: str | None = "triton",
    cu_seqlens: Any = None,
    cu_seqlens_cpu: Any = None,
    chunk_indices: Any = None,
    cp_context: Any = None,
    **kwargs: Any,
) -> tuple[Any, Any]:
    refuse("causal_conv1d", cp_context=cp_context)
    seq_idx = kwargs.get("seq_idx") if backend != "triton" and cu_seqlens is None else None
    return causal_conv1d(
        x,
        weight.T,
        bias,
        residual=residual,
        initial_state=initial_state,
        final_state=bool(output_final_state),
        cu_seqlens=cu_seqlens,
        seq_idx=seq_idx,
        activation=activation,
    )


def _convolve_step(
    x: Any,
    cache: Any,
    residual: Any = None,
    weight: Any = None,
    bias: Any = None,
    activation: str | None = None,
) -> tuple[Any, Any]:
    rows = x.reshape(-1, len(weight))
    added = None if residual is None else residual.reshape(rows.shape)
    y = causal_conv1d_update(rows, cache, weight.T, bias, residual=added, activation=activation)
    return y.contiguous().view(x.shape), cache


def _add_and_norm(
    x: Any,
    weight: Any,
    bias: Any,
    residual: Any = None,
    eps: float = 1e-5,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    is_rms_norm: bool = True,
    **gate: Any,
) -> Any:
    """Normalises the unrounded `x + residual`. With `prenorm`, returns that sum too."""
    summed = x if residual is None else x.float() + residual
    if is_rms_norm:
        refuse("rms_norm", bias=bias)
        y = fused_rms_norm(summed, weight, eps, math="cuda_fast", **gate).to(x.dtype)
    else:
        weight, bias = (None if t is None else t.float() for t in (weight, bias))
        y = layer_norm(summed.float(), weight, bias, eps).to(x.dtype)
    if not prenorm:
        return y
    return y, summed.to(
        residual.dtype
    ) if residual is not None else x.float() if residual_in_fp32 else x


def _gated_norm(
    x: Any,
    g: Any,
    weight: Any,
    bias: Any,
    activation: str = "swish",
    residual: Any = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    eps: float = 1e-6,
) -> Any:
    function = "silu" if activation == "swish" else activation
    return _add_and_norm(
        x,
        weight,
        bias,
        residual,
        eps,
        prenorm,
        residual_in_fp32,
        gate=g.reshape(x.shape),
        gate_function=function,
    )


def _mamba_norm(
    x: Any,
    weight: Any,
    bias: Any,
    residual: Any = None,
    x1: Any = None,
    weight1: Any = None,
    bias1: Any = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Any = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    is_rms_norm: bool = False,
    return_dropout_mask: bool = False,
) -> Any:
    refuse("layer_norm_fn", x1=x1, weight1=weight1, bias1=bias1, rowscale=rowscale)
    refuse("layer_norm_fn", dropout_p=dropout_p or None, return_dropout_mask=return_dropout_mask)
    return _add_and_norm(x, weight, bias, residual, eps, prenorm, residual_in_fp32, is_rms_norm)


def _swiglu(x: Any, y: Any) -> Any:
    return swiglu(x, y, single_rounding=True)


def _swiglu_linear(x: Any, y: Any, weight: Any, bias: Any) -> Any:
    from torch.nn.functional import linear

    return linear(_swiglu(x, y), weight, bias)


PROVIDED: dict[str, dict[str, Any]] = {
    "fla.modules.activations": {"swiglu": _swiglu, "swiglu_linear": _swiglu_linear},
    "fla.modules.conv.causal_conv1d": {"causal_conv1d": _convolve},
    "fla.modules.conv.triton.ops": {"causal_conv1d_update": _convolve_step},
    "fla.modules.fused_norm_gate": {"rms_norm_gated": _gated_norm},
    "fla.modules.layernorm": {"rms_norm": _add_and_norm},
    "mamba_ssm.ops.triton.layer_norm": {
        "layer_norm_fn": _mamba_norm,
        "rms_norm_fn": functools.partial(_mamba_norm, is_rms_norm=True),
    },
}
