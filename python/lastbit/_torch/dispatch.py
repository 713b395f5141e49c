"""A call that needs a gradient or is being traced, made through `torch.ops.lastbit`.

torch.compile traces this file, so it keeps to the Python that Dynamo understands.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from lastbit._form import Form
from lastbit._torch.operators import OPERATORS, Operator, mask_of


def _with_axes(tensor: Any, source: str, target: str) -> Any:
    if tensor is None or source == target:
        return tensor
    for axis in target:
        if axis not in source:
            tensor, source = tensor.unsqueeze(-1), source + axis
    surplus = [axis for axis in source if axis not in target]
    tensor = tensor.permute([source.index(axis) for axis in [*target, *surplus]])
    for _ in surplus:
        tensor = tensor.squeeze(-1)
    return tensor


def _updates_in_place(operator: Operator, given: dict[str, Any], outputs: dict[str, Any]) -> bool:
    """Whether there are states, and every one is its own successor."""
    found = False
    for state, output in operator.states.items():
        if output is not None and outputs.get(output) is not given[state]:
            return False
        found = found or given[state] is not None
    return found


def _check_target(
    operation: str, name: str, target: Tensor, result: Tensor, any_dtype: bool
) -> None:
    """`copy_` would broadcast and convert what the library refuses."""
    if target.shape != result.shape:
        expected, got = list(result.shape), list(target.shape)
        raise ValueError(f"{operation}: {name}: expected shape {expected}, got {got}")
    if target.dtype != result.dtype and not (any_dtype and target.is_floating_point()):
        raise TypeError(f"{operation}: {name}: expected dtype {result.dtype}, got {target.dtype}")


def _checked_tensors(form: Form, values: tuple[Any, ...]) -> list[Tensor]:
    """Refuses what PyTorch would answer without the kernel: a stray meta tensor, or a tangent."""
    tensors: list[Tensor] = []
    for name, value in zip(form.inputs + form.outputs, values, strict=True):
        if not isinstance(value, Tensor):
            continue
        tensors.append(value)
        if value.device != tensors[0].device:
            expected, got = tensors[0].device, value.device
            raise ValueError(f"{form.operation}: {name}: expected device {expected}, got {got}")
        if forward_ad._current_level >= 0 and forward_ad.unpack_dual(value).tangent is not None:
            raise NotImplementedError(f"{form.operation} has no forward-mode gradient")
    return tensors


def _run_functional(
    operator: Operator, given: dict[str, Any], outputs: dict[str, Any], keep_inputs: bool
) -> dict[str, Tensor]:
    values = dict(given)
    if keep_inputs:
        # The backward pass reads the inputs, which the results are about to overwrite.
        for name in operator.form.inputs:
            if values[name] is not None:
                values[name] = values[name].clone()
    if operator.name == "elementwise" and isinstance(outputs["y"], Tensor):
        # Its result is rounded once, to the dtype of `out`.
        for name in ("x", "divisor"):
            if values[name] is not None and values[name].dtype != outputs["y"].dtype:
                values[name] = values[name].float()
    if "state_len" in values and values["state_len"] is None:
        if isinstance(outputs.get("final_state"), Tensor) and values["initial_state"] is None:
            values["state_len"] = outputs["final_state"].shape[-1]
    wanted = mask_of([name in outputs for name in operator.form.outputs])
    returned = operator.functional(*[values[name] for name in operator.parameters], wanted)
    results = dict(zip(operator.result_names(given, wanted), returned, strict=True))
    if "state" in results and not (given["x"].requires_grad or given["state"].requires_grad):
        # A state holds inputs only, and must not keep the weights' graph alive from step to step.
        results["state"] = results["state"].detach()
    return results


def dispatch(
    form: Form, inputs: tuple[Any, ...], outputs: tuple[Any, ...], options: tuple[Any, ...]
) -> tuple[Any, ...]:
    """As `Form.run`."""
    operator = OPERATORS[form.operation]
    tensors = _checked_tensors(form, inputs + outputs)
    needs_grad = torch.is_grad_enabled() and any([tensor.requires_grad for tensor in tensors])

    given: dict[str, Any] = {name: None for name in operator.parameters}
    for name, value in zip(form.inputs, inputs, strict=True):
        given[name] = _with_axes(value, form.axes[name][0], form.axes[name][1])
    for name, value in zip(form.options, options, strict=True):
        given[name] = value
    asked = {
        name: True if value is None else value
        for name, value in zip(form.outputs, outputs, strict=True)
        if value is not False
    }
    targets = {name: value for name, value in asked.items() if isinstance(value, Tensor)}

    if (
        operator.in_place is not None
        and not needs_grad
        and _updates_in_place(operator, given, asked)
    ):
        y = operator.in_place(*[given[name] for name in operator.parameters])
        results = {} if y is None else {"y": y}
    else:
        for name in operator.changed:
            if given[name] is not None:
                targets[name] = given[name]
        results = _run_functional(operator, given, asked, needs_grad and len(targets) > 0)

    for name in form.outputs:
        if name in results:
            results[name] = _with_axes(results[name], form.axes[name][1], form.axes[name][0])
    copies = [name for name in targets if name in results]
    for name in copies:
        any_dtype = form.operation == "elementwise" or any(
            [targets[name] is given[state] for state in given if state.endswith("_state")]
        )
        _check_target(form.operation, name, targets[name], results[name], any_dtype)
    for name in copies:
        targets[name].copy_(results[name])
    return tuple([targets[name] if name in targets else results.get(name) for name in form.outputs])
