"""The outputs of each operation while tracing.

The library describes its outputs too, but only for concrete sizes, which would make
torch.compile specialise on every sequence length.
"""

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace as Arguments

import torch
from torch import Tensor

from lastbit._form import MEMORY_ORDER

Outputs = dict[str, tuple[Sequence[int], torch.dtype]]


def _like(**models: Tensor | None) -> Outputs:
    return {name: (x.shape, x.dtype) for name, x in models.items() if x is not None}


def _sequences(a: Arguments, x: Tensor) -> int:
    return x.shape[0] if a.cu_seqlens is None else a.cu_seqlens.shape[0] - 1


def _swiglu(a: Arguments) -> Outputs:
    if a.x is None:
        return _like(y=a.gate)
    return {"y": ((*a.x.shape[:-1], a.x.shape[-1] // 2), a.x.dtype)}


def _silu_pad_frames(a: Arguments) -> Outputs:
    _, channels, _, height, width = a.x.shape
    batch, frames, padding, front = (
        0 if count is None else count for count in (a.batch, a.frames, a.padding, a.front)
    )
    frame = (height + 2 * padding, width + 2 * padding)
    return {"y": ((batch, channels, front + frames, *frame), a.x.dtype)}


def _conv_state(a: Arguments, default_length: int) -> Outputs:
    length = default_length if a.state_len is None else a.state_len
    if a.initial_state is not None:
        length = a.initial_state.shape[-1]
    return {"final_state": ((_sequences(a, a.x), a.x.shape[-1], length), a.x.dtype)}


def _mamba3_siso(a: Arguments) -> Outputs:
    heads = (_sequences(a, a.V), a.V.shape[2])
    return _like(y=a.V) | {
        "angle_state": ((*heads, a.Angles.shape[-1]), torch.float32),
        "ssm_state": ((*heads, a.V.shape[-1], a.K.shape[-1]), torch.float32),
        "k_state": ((*heads, a.K.shape[-1]), a.K.dtype),
        "v_state": ((*heads, a.V.shape[-1]), a.V.dtype),
        "gamma_state": (heads, torch.float32),
    }


def _gated_delta_rule(a: Arguments) -> Outputs:
    if a.state_indices is not None:
        return _like(y=a.v, final_state=a.initial_state)
    state = (_sequences(a, a.v), a.v.shape[2], a.k.shape[-1], a.v.shape[-1])
    return _like(y=a.v) | {"final_state": (state, torch.float32)}


_RULES: dict[str, Callable[[Arguments], Outputs]] = {
    "elementwise": lambda a: _like(y=a.x),
    "swiglu": _swiglu,
    "residual": lambda a: _like(y=a.branch),
    "cast_rope": lambda a: {"y": (a.x.shape, torch.bfloat16)},
    "rms_rope": lambda a: {},
    "silu_pad_frames": _silu_pad_frames,
    "gdn_gating": lambda a: {"g": (a.a.shape, torch.float32)} | _like(beta_out=a.b),
    "causal_conv1d": lambda a: _like(y=a.x) | _conv_state(a, a.weight.shape[0]),
    "causal_conv1d_states": lambda a: _conv_state(a, 0),
    "causal_conv1d_update": lambda a: _like(y=a.x),
    "causal_conv1d_backward": lambda a: _like(
        dx=a.x,
        d_weight=a.weight,
        d_bias=a.bias,
        d_residual=a.residual,
        d_initial_state=a.initial_state,
    ),
    "mamba3_siso": _mamba3_siso,
    "gated_delta_rule": _gated_delta_rule,
}


def empty_outputs(
    operation: str, a: Arguments, names: Sequence[str], dtypes: Mapping[str, torch.dtype]
) -> list[Tensor]:
    """Outputs with the shapes, dtypes and strides that the extension gives them."""
    described = _RULES[operation](a)
    first = next(value for value in vars(a).values() if isinstance(value, Tensor))
    outputs = []
    for name in names:
        shape, dtype = described[name]
        dtype = dtypes.get(name, dtype)
        model = vars(a).get(MEMORY_ORDER.get(operation, {}).get(name, ""))
        if model is not None and model.stride(-2) == 1 and model.stride(-1) != 1:
            outputs.append(first.new_empty((*shape[:-2], shape[-1], shape[-2]), dtype=dtype).mT)
        else:
            outputs.append(first.new_empty(shape, dtype=dtype))
    return outputs
