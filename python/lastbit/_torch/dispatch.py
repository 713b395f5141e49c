"""A call that needs a gradient or is being traced, made through `torch.ops.lastbit`.

torch.compile traces this file, so it keeps to the Python that Dynamo understands.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from lastbit._convention import Convention
from lastbit._torch import hooks
from lastbit._torch.operators import OPERATORS, Operator, dtype_codes, mask_of
from lastbit._torch.pools import UsedRows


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


def _check_target(operation: str, name: str, target: Tensor, result: Tensor) -> None:
    """`copy_` would broadcast and convert what the library refuses."""
    if target.shape != result.shape:
        expected, got = list(result.shape), list(target.shape)
        raise ValueError(f"{operation}: {name}: expected shape {expected}, got {got}")
    if target.dtype != result.dtype:
        raise TypeError(f"{operation}: {name}: expected dtype {result.dtype}, got {target.dtype}")


def _check_writable(operation: str, name: str, target: Tensor, needs_grad: bool) -> None:
    """Refuses what PyTorch would only at its `copy_`, when others may be written already."""
    label = f"{operation}: {name}: expected a tensor that can be written in place, got"
    if target.is_neg():
        raise ValueError(f"{label} a lazily negated view; use resolve_neg()")
    if not needs_grad:
        return
    base = hooks.base_of(target)
    if base.is_leaf and base.requires_grad:
        raise RuntimeError(f"{label} a leaf Variable that requires grad, or a view of one")
    if base is not target and not hooks.is_ordinary_view(target):
        raise RuntimeError(f"{label} a view from chunk, split, unbind or no_grad; slice instead")


def _as_schema_takes(kind: str, value: Any) -> Any:
    """The library takes 2.0 for 2, 1 for True and NumPy's scalars; a schema does not."""
    if value is None or kind == "str" or isinstance(value, (torch.SymInt, torch.SymFloat)):
        return value
    if kind == "float":
        return float(value)
    whole = value == int(value) and (kind == "int" or 0 <= value <= 1)
    return value if not whole else int(value) if kind == "int" else bool(value)


def _checked_tensors(form: Convention, values: tuple[Any, ...]) -> list[Tensor]:
    """Refuses what PyTorch would answer without the kernel: a stray meta tensor, or a tangent."""
    tensors: list[Tensor] = []
    for name, value in zip(form.inputs + form.outputs, values, strict=True):
        if value is None or (isinstance(value, bool) and name in form.outputs):
            continue
        if not isinstance(value, Tensor):
            got = type(value).__name__
            raise TypeError(f"{form.operation}: {name}: expected a torch.Tensor, got {got}")
        tensors.append(value)
        if value.device != tensors[0].device:
            devices = f"expected device {tensors[0].device}, got {value.device}"
            raise ValueError(f"{form.operation}: {name}: {devices}")
        if hooks.is_in_forward_mode() and forward_ad.unpack_dual(value).tangent is not None:
            raise NotImplementedError(f"{form.operation} has no forward-mode gradient")
    return tensors


def _run_functional(
    operator: Operator, given: dict[str, Any], asked: dict[str, Any], keep_inputs: bool
) -> dict[str, Tensor]:
    values = dict(given)
    if keep_inputs:
        # The backward pass reads the inputs, which the results are about to overwrite.
        for name in operator.form.inputs:
            if values[name] is not None:
                values[name] = values[name].clone()
    for option, (output, axis) in operator.described.length_options.items():
        if values[option] is None and isinstance(asked.get(output), Tensor):
            if not any([values[state] is not None for state in operator.states]):
                values[option] = asked[output].shape[axis]
    wanted = mask_of([name in asked for name in operator.form.outputs])
    dtypes = dtype_codes([asked.get(name) for name in operator.form.outputs])
    returned = operator.functional(*operator.arguments(values, wanted, dtypes))
    results = dict(zip(operator.result_names(given, wanted), returned, strict=True))
    for name, sources in operator.moved.items():
        # Such a state holds inputs only, and must not keep the weights' graph from step to step.
        if name in results and not any([_requires_grad(given[source]) for source in sources]):
            results[name] = results[name].detach()
    return results


def _requires_grad(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad


def _pools_of(operator: Operator, given: dict[str, Any]) -> list[str]:
    """The states that a call indexes by slots, unless there is nothing to gather or it is amiss."""
    slots = given.get("state_indices")
    if slots is None or slots.ndim not in (1, 2) or slots.is_floating_point() or slots.numel() == 0:
        return []
    pools = [name for name in operator.described.pools if given[name] is not None]
    if any([given[name].ndim == 0 or len(given[name]) != len(given[pools[0]]) for name in pools]):
        return []
    return pools if pools and len(given[pools[0]]) > 0 else []


def dispatch(
    form: Convention, inputs: tuple[Any, ...], outputs: tuple[Any, ...], options: tuple[Any, ...]
) -> tuple[Any, ...]:
    """As `Form.run`."""
    operator = OPERATORS[form.operation]
    eager = not torch.compiler.is_dynamo_compiling()
    tensors = _checked_tensors(form, inputs + outputs)
    needs_grad = torch.is_grad_enabled() and any([tensor.requires_grad for tensor in tensors])
    validated = eager and form.plan.validate(inputs, outputs, options)

    given: dict[str, Any] = {name: None for name in operator.parameters}
    for name, value in zip(form.inputs, inputs, strict=True):
        given[name] = _with_axes(value, form.axes[name][0], form.axes[name][1])
    for name, value in zip(form.options, options, strict=True):
        given[name] = _as_schema_takes(operator.option_kinds[name], value)
    asked = {
        name: True if value is None else value
        for name, value in zip(form.outputs, outputs, strict=True)
        if value is not False
    }
    targets = {name: value for name, value in asked.items() if isinstance(value, Tensor)}
    changed = {name: given[name] for name in operator.changed if given[name] is not None}
    if eager:
        for name, target in (targets | changed).items():
            _check_writable(form.operation, name, target, needs_grad)

    # torch.func.functionalize has no rule for an operator that changes its arguments.
    may_mutate = not needs_grad and not (eager and hooks.is_under_torch_func())
    used_rows, written_rows = None, []
    if operator.in_place is not None and may_mutate and _updates_in_place(operator, given, asked):
        y = operator.in_place(*operator.arguments(given))
        results = {} if y is None else {"y": y}
    else:
        targets = targets | changed
        pools = {name: given[name] for name in _pools_of(operator, given)}
        if pools:
            slots, count = given["state_indices"], len([*pools.values()][0])
            used_rows = UsedRows(form.operation, count, slots, given.get("pad_slot"), validated)
            given.update({name: used_rows.read(pool) for name, pool in pools.items()})
            given.update({"state_indices": used_rows.indices, "pad_slot": None})
        results = _run_functional(operator, given, asked, needs_grad and len(targets) > 0)
        for name, pool in pools.items():
            written_rows.append((pool, results.pop(operator.states[name] or name)))

    for name in form.outputs:
        if name in results:
            results[name] = _with_axes(results[name], form.axes[name][1], form.axes[name][0])
    copies = [name for name in targets if name in results]
    for name in copies:
        _check_target(form.operation, name, targets[name], results[name])
    for name in copies:
        # Through a new view: an old one passes for a leaf if another copy gave its base a graph.
        targets[name][...].copy_(results[name])
    if used_rows is not None:
        for pool, rows in written_rows:
            used_rows.write(pool, rows)
    return tuple([targets[name] if name in targets else results.get(name) for name in form.outputs])
