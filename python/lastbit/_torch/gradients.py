"""The gradients of the operations: the convolution's from its kernel, the others' from formulas."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace as Arguments
from typing import Any

import torch
from torch import Tensor

from lastbit import _native
from lastbit._form import CATALOG, Form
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


def _keep(tensor: Tensor) -> Tensor:
    return tensor


@contextlib.contextmanager
def _recording(device_type: str) -> Iterator[None]:
    """Turns autograd back on inside an operator, without the caller's autocast and saving hooks."""
    keys = torch._C.DispatchKey
    with (
        torch._C._SetExcludeDispatchKeyGuard(keys.AutogradFunctionality, False),
        torch._C._SetExcludeDispatchKeyGuard(keys.ADInplaceOrView, False),
        torch.enable_grad(),
        torch.autocast(device_type, enabled=False),
        torch.autograd.graph.saved_tensors_hooks(Tensor.detach, _keep),
    ):
        yield


def by_formula(
    operation: str, given: dict[str, Any], upstream: dict[str, Tensor], needed: Sequence[str]
) -> list[Tensor]:
    """Recomputes an operation in float32, without its roundings, and differentiates that.

    Everything is made contiguous, since PyTorch's orders of summation change with strides.
    """
    values = dict(given, results=upstream.keys())
    for name, _ in CATALOG[operation][1]:
        values[name] = _native.canonical(operation, name, given[name])
    with _recording(given[needed[0]].device.type):
        for name, value in given.items():
            if name == "cu_seqlens" and value is not None:
                values[name] = value.tolist()
            elif isinstance(value, Tensor) and value.is_floating_point():
                values[name] = value.detach().float().contiguous().requires_grad_(name in needed)
        results = FORMULAS[operation](Arguments(**values))
        reached = [name for name in upstream if results[name].requires_grad]
        if not reached:
            return [given[name].new_zeros(given[name].shape) for name in needed]
        grads = torch.autograd.grad(
            [results[name] for name in reached],
            [values[name] for name in needed],
            [upstream[name].detach().float().contiguous() for name in reached],
            materialize_grads=True,
        )
    return [
        given[name].new_empty(grad.shape).copy_(grad.detach())
        for name, grad in zip(needed, grads, strict=True)
    ]


def of_convolution(
    given: dict[str, Any], upstream: dict[str, Tensor], needed: Sequence[str]
) -> dict[str, Tensor]:
    values: dict[str, Any] = dict.fromkeys(_BACKWARD.inputs + _BACKWARD.options) | given
    values.update(dy=upstream["y"], d_final_state=upstream.get("final_state"))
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


# The operations whose gradient has a kernel, and those that have none.
KERNELS = {"causal_conv1d": of_convolution}
WITHOUT = ("causal_conv1d_backward",)
