"""The gradients of the operations: the convolution's from its kernel, the others' from formulas."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace as Arguments
from typing import Any

import torch
from torch import Tensor

from lastbit import _native
from lastbit._form import Form
from lastbit._torch import formulas, scan_formulas

FORMULAS: dict[str, Callable[[Arguments], dict[str, Tensor]]] = {
    "elementwise": formulas.elementwise,
    "swiglu": formulas.swiglu,
    "residual": formulas.residual,
    "cast_rope": formulas.cast_rope,
    "rms_rope": formulas.rms_rope,
    "silu_pad_frames": formulas.silu_pad_frames,
    "gdn_gating": formulas.gdn_gating,
    "causal_conv1d_states": formulas.causal_conv1d_states,
    "causal_conv1d_update": formulas.causal_conv1d_update,
    "mamba3_siso": scan_formulas.mamba3_siso,
    "gated_delta_rule": scan_formulas.gated_delta_rule,
}
_BACKWARD = Form.complete("causal_conv1d_backward")


def by_formula(
    operation: str, given: dict[str, Any], upstream: dict[str, Tensor], needed: Sequence[str]
) -> list[Tensor]:
    """Recomputes an operation in float32, without its roundings, and differentiates that.

    Everything is made contiguous, since PyTorch's orders of summation change with strides.
    """
    values = dict(given, results=upstream.keys())
    for name, value in given.items():
        if name == "cu_seqlens" and value is not None:
            values[name] = value.tolist()
        elif isinstance(value, Tensor) and value.is_floating_point():
            values[name] = value.detach().float().contiguous()
        elif isinstance(value, str):
            values[name] = _native.canonical(operation, name, value)

    def recompute(*variables: Tensor) -> list[Tensor]:
        results = FORMULAS[operation](
            Arguments(**values | dict(zip(needed, variables, strict=True)))
        )
        return [results[name] for name in upstream]

    # torch.func, because autograd proper is switched off inside an operator.
    with torch.autocast(given[needed[0]].device.type, enabled=False):
        pull_back = torch.func.vjp(recompute, *(values[name] for name in needed))[1]
        grads = pull_back([grad.float().contiguous() for grad in upstream.values()])
    return [
        given[name].new_empty(grad.shape).copy_(grad)
        for name, grad in zip(needed, grads, strict=True)
    ]


def of_convolution(
    given: dict[str, Any], upstream: dict[str, Tensor], needed: Sequence[str]
) -> dict[str, Tensor]:
    values: dict[str, Any] = dict(
        given, dy=upstream["y"], d_final_state=upstream.get("final_state")
    )
    choice = {n: _native.canonical("causal_conv1d", n, given[n]) for n in ("order", "activation")}
    if choice == {"order": "bias_first", "activation": "silu"}:
        # The kernel rounds SiLU's argument to x's dtype, as Triton does. The package that
        # bias_first stands for does not, and its users' tolerances for d_weight rely on that.
        for name in ("x", "dy", "residual"):
            values[name] = None if values[name] is None else values[name].float()
    sources = [name.removeprefix("d").removeprefix("_") for name in _BACKWARD.outputs]
    results = _BACKWARD.run(
        tuple(values[name] for name in _BACKWARD.inputs),
        tuple(name == "x" or name in needed for name in sources),
        tuple(values[name] for name in _BACKWARD.options),
    )
    return {
        name: grad.to(given[name].dtype)
        for name, grad in zip(sources, results, strict=True)
        if name in needed
    }
