"""The functions of transformers' modeling files, on lastbit's kernels.

Each takes the layer's `Setting` and then the stock function's arguments. It returns None, having
changed nothing, for a call that is better left to the stock function.
"""

import dataclasses
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import lastbit
from lastbit._ops.causal_conv1d import CHANNEL_FIRST_UPDATE
from lastbit._types import Math
from lastbit.compat._channel_first import FORWARD
from lastbit.transformers._packing import Packing, is_marked
from lastbit.transformers._selective_scan import selective_scan

_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_ACTIVATIONS = (None, "silu", "swish", "relu")
# Keywords of the packages behind the stock functions that change a result, and that no kernel here
# honours. The stock functions get all of a model's keywords, and ignore the others.
_UNSUPPORTED = (
    *("initial_states", "return_final_states", "final_states_out", "cache_seqlens"),
    *("conv_state_indices", "state_batch_indices", "return_varlen_states"),
    *("z", "scale", "gk", "gv"),
    *("use_gate_in_kernel", "use_beta_sigmoid_in_kernel", "allow_neg_eigval", "state_v_first"),
    *("transpose_state_layout", "head_first", "cp_context"),
)
# For a stock function whose own result may be None.
DECLINED = object()


@dataclasses.dataclass
class Setting:
    """What a kernel needs to know of the layer that calls it."""

    math: Math
    packing: Packing | None = None  # Only if a row holds several sequences.
    knows_packing: bool = True  # False where the layer's keywords could not be seen.

    def covers(self, x: Tensor, kwargs: dict[str, Any]) -> bool:
        # An exported program should run where lastbit is not installed.
        if not x.is_cpu or x.dtype not in _DTYPES or _is_exporting():
            return False
        if not self.knows_packing and is_marked(kwargs):
            return False
        asked = [kwargs[name] for name in _UNSUPPORTED if name in kwargs]
        return all([value is None or value is False for value in asked])


def _is_exporting() -> bool:
    # PyTorch 2.11 takes is_exporting() to be true under torch.compile too, but its flag is right.
    flag = getattr(torch.compiler, "_is_exporting_flag", None)
    return torch.compiler.is_exporting() if flag is None else flag


def _as_one_row(*tensors: Tensor) -> list[Tensor]:
    return [x.flatten(0, 1)[None] for x in tensors]


def _convolve(
    setting: Setting,
    hidden_states: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    dilation: int = 1,
    **kwargs: Any,
) -> Tensor | None:
    if not setting.covers(hidden_states, kwargs) or activation not in _ACTIVATIONS or dilation != 1:
        return None
    seq_idx = None if setting.packing is None else setting.packing.ids()
    inputs = (hidden_states, weight, bias, seq_idx, None)
    return FORWARD.run(inputs, (None, False), (activation, None, setting.math, None))[0]


def _convolve_step(
    setting: Setting,
    hidden_states: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
) -> Tensor | None:
    if not setting.covers(hidden_states, {}) or activation not in _ACTIVATIONS:
        return None
    inputs = (hidden_states, conv_state, weight, bias, None, None, None)
    return CHANNEL_FIRST_UPDATE.run(inputs, (None,), (activation, None, setting.math))[0]


def _delta_rule(
    setting: Setting,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None] | None:
    if not setting.covers(value, kwargs):
        return None
    tensors = [query, key, value, g, beta]
    y, state = lastbit.gated_delta_rule(
        *(tensors if setting.packing is None else _as_one_row(*tensors)),
        initial_state=initial_state,
        final_state=output_final_state,
        cu_seqlens=None if setting.packing is None else setting.packing.offsets(),
        l2norm=use_qk_l2norm_in_kernel,
        math=setting.math,
    )
    return y if setting.packing is None else y.view(value.shape), state


def _chunked_delta_rule(
    setting: Setting,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    chunk_size: int = 64,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None] | None:
    flags = (output_final_state, use_qk_l2norm_in_kernel)
    return _delta_rule(setting, query, key, value, g, beta, initial_state, *flags, **kwargs)


def _time_steps(dt: Tensor, bias: Tensor | None, softplus: bool) -> Tensor:
    if bias is not None:
        dt = dt + bias.to(dt.dtype)
    return F.softplus(dt) if softplus else dt


def _mamba_scan(
    setting: Setting,
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
    use_mambapy: bool = False,
    use_associative_scan: bool = False,
    **kwargs: Any,
) -> Tensor | tuple[Tensor, Tensor] | None:
    # A loop that reuses its buffers suits neither a compiler nor autograd.
    if not setting.covers(hidden_states, kwargs) or torch.compiler.is_compiling():
        return None
    read = (hidden_states, dt, A, B, C, delta_bias)
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in read):
        return None
    x = hidden_states.mT
    dt = _time_steps(dt.mT.contiguous(), delta_bias, delta_softplus)
    y, state = selective_scan(x, dt, A, B.mT, C.mT, setting.math)
    if D is not None:
        y = y.addcmul_(x, D)
    if z is not None:
        y = lastbit.swiglu(z.mT.float(), y, math=setting.math)
    return (y.mT, state) if return_last_state else y.mT


def _mamba2_on_mamba3(
    math: Math,
    inputs: tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor | None],
    state: Tensor | None,
    final_state: bool | None,
    cu_seqlens: Tensor | None = None,
) -> tuple[Tensor, Any]:
    """Mamba-2 is Mamba-3 without angles or biases, and with all of the trapezoid on the new token.

    `x[B, L, H, P]`, `dt[B, H, L]`. A `final_state` of None updates `state` in place.
    """
    x, dt, A, B, C, D = inputs
    dt = dt.float()
    batch, _, heads, width = x.shape
    no_bias = dt.new_zeros(heads, B.shape[-1])
    initial = None
    if state is not None:
        last_k, last_v = dt.new_zeros(batch, heads, B.shape[-1]), dt.new_zeros(batch, heads, width)
        initial = (dt.new_empty(batch, heads, 0), state, last_k, last_v)
    y, final = lastbit.mamba3_siso(
        # K in float32, or the kernel would round dt * B to its dtype. sigmoid(64) is exactly 1.
        *(C.float(), B.float(), x, A[:, None] * dt, dt, torch.full_like(dt, 64.0)),
        *(no_bias, no_bias),
        Angles=dt.new_empty(*x.shape[:3], 0),
        D=D,
        initial_state=initial,
        final_state=initial if final_state is None else final_state,
        cu_seqlens=cu_seqlens,
        math=math,
    )
    return y, None if final is None else final[1]


def _mamba2_scan(
    setting: Setting,
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, float("inf")),
    return_final_states: bool = False,
    **kwargs: Any,
) -> Tensor | tuple[Tensor, Tensor] | None:
    if not setting.covers(hidden_states, kwargs) or (D is not None and D.ndim != 1):
        return None
    dt = _time_steps(dt, dt_bias, dt_softplus).clamp(dt_limit[0], dt_limit[1])
    x, offsets = hidden_states.float(), None
    if setting.packing is not None:
        (x, dt, B, C), offsets = _as_one_row(x, dt, B, C), setting.packing.offsets()
    y, state = _mamba2_on_mamba3(
        setting.math, (x, dt.mT, A, B, C, D), initial_states, bool(return_final_states), offsets
    )
    y = y.view(hidden_states.shape)
    return (y, state) if return_final_states else y


def _mamba2_step(
    setting: Setting,
    state: Tensor,
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    z: Tensor | None = None,
    **kwargs: Any,
) -> Tensor | None:
    if not setting.covers(hidden_states, kwargs) or z is not None:
        return None
    # These come expanded from one value a head, which is all that the kernel takes.
    if A.stride(1) != 0 or any([x is not None and x.stride(-1) != 0 for x in (dt, A, D, dt_bias)]):
        return None
    dt = _time_steps(dt[..., :1], None if dt_bias is None else dt_bias[:, :1], dt_softplus)
    skip = None if D is None else D[:, 0]
    inputs = (hidden_states[:, None], dt, A[:, 0, 0], B[:, None], C[:, None], skip)
    return _mamba2_on_mamba3(setting.math, inputs, state, None)[0][:, 0]


def _mamba2_layer(setting: Setting, zxbcdt: Tensor, *args: Any, **kwargs: Any) -> object:
    """Training tries this fused form first. Declining leads to the convolution and the scan."""
    return DECLINED if setting.covers(zxbcdt, {}) else None


KERNELS: dict[str, Callable[..., Any]] = {
    "causal_conv1d_fn": _convolve,
    "causal_conv1d_update": _convolve_step,
    "torch_chunk_gated_delta_rule": _chunked_delta_rule,
    "torch_recurrent_gated_delta_rule": _delta_rule,
    "mamba_selective_scan": _mamba_scan,
    "mamba2_split_conv1d_scan_combined": _mamba2_layer,
    "mamba2_chunk_scan": _mamba2_scan,
    "mamba2_selective_state_update": _mamba2_step,
}


def takes_packed(modeling: ModuleType) -> bool:
    """Whether every patched layer of a modeling file can keep packed sequences apart."""
    scans = ("torch_chunk_gated_delta_rule", "mamba2_chunk_scan")
    return ".modeling_lfm" in modeling.__name__ or any(hasattr(modeling, name) for name in scans)
