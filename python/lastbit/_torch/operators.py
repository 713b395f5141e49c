"""The catalog as `torch.ops.lastbit`, for autograd and for tracing.

Each operation has an operator that changes nothing and returns a list: the outputs chosen by the
bits of `wanted`, then new values of what the operation changes in place. One that carries a state
has a second operator, with a trailing underscore, that updates it in place and has no gradient.
"""

from collections.abc import Sequence
from types import SimpleNamespace as Arguments
from typing import Any

import torch
from torch import Tensor

from lastbit._form import CATALOG, Form
from lastbit._torch import gradients, shapes

# The inputs that an operation may update, each with the output that replaces it, if there is one.
_STATES: dict[str, dict[str, str | None]] = {
    "rms_rope": {"q": None, "k": None},
    "causal_conv1d": {"initial_state": "final_state"},
    "causal_conv1d_update": {"state": None},
    "mamba3_siso": {
        f"{part}_state": f"{part}_state" for part in ("angle", "ssm", "k", "v", "gamma")
    },
    "gated_delta_rule": {"initial_state": "final_state"},
}


def mask_of(flags: Sequence[bool]) -> int:
    return sum([1 << bit for bit, flag in enumerate(flags) if flag])


def _chosen(names: Sequence[str], mask: int) -> list[str]:
    return [name for bit, name in enumerate(names) if mask >> bit & 1]


class Operator:
    def __init__(self, name: str) -> None:
        self.name = name
        self.form = Form.complete(name)
        self.parameters = self.form.inputs + self.form.options
        self.states = _STATES.get(name, {})
        self.changed = tuple(state for state, output in self.states.items() if output is None)
        self.functional = self._define_functional()
        self.in_place = self._define_in_place() if self.states else None
        self._formula_vjp = self._define_formula_vjp() if name in gradients.FORMULAS else None

    def result_names(self, given: dict[str, Any], wanted: int) -> list[str]:
        changed = [name for name in self.changed if given[name] is not None]
        return _chosen(self.form.outputs, wanted) + changed

    def _named(self, values: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.parameters, values, strict=True))

    def _run(self, given: dict[str, Any], outputs: dict[str, Any]) -> list[Tensor]:
        results = self.form.plan.run(
            tuple(given[name] for name in self.form.inputs),
            tuple(outputs.get(name, False) for name in self.form.outputs),
            tuple(given[name] for name in self.form.options),
            True,
        )
        return [result for result in results if result is not None]

    def _define(
        self, suffix: str, tail: str, kernel: Any, fake: Any, mutates: Sequence[str] = ()
    ) -> Any:
        declared = [
            f"Tensor({name}!)? {name}" if name in mutates else f"Tensor? {name}"
            for name in self.form.inputs
        ]
        declared += [
            f"{'SymInt' if kind == 'int' else kind}? {name}" for name, kind in CATALOG[self.name][1]
        ]
        definition = torch.library.custom_op(
            f"lastbit::{self.name}{suffix}",
            kernel,
            mutates_args=mutates,
            schema=f"({', '.join(declared)}{tail}",
        )
        definition.register_fake(fake)
        if not suffix and self.name != "causal_conv1d_backward":
            definition.register_autograd(self._backward, setup_context=self._save)
        return getattr(torch.ops.lastbit, self.name + suffix).default

    def _define_functional(self) -> Any:
        def kernel(*values: Any) -> list[Tensor]:
            given = self._named(values[:-1])
            outputs: dict[str, Any] = dict.fromkeys(_chosen(self.form.outputs, values[-1]), True)
            changed = [name for name in self.changed if given[name] is not None]
            for name in changed:
                given[name] = given[name].clone(memory_format=torch.contiguous_format)
            if given.get("state_indices") is not None and given.get("initial_state") is not None:
                # Slots exist only in place.
                (pool,) = shapes.empty_outputs(self.name, Arguments(**given), ["final_state"])
                outputs["final_state"] = given["initial_state"] = pool.copy_(given["initial_state"])
            return self._run(given, outputs) + [given[name] for name in changed]

        def fake(*values: Any) -> list[Tensor]:
            given = self._named(values[:-1])
            names = _chosen(self.form.outputs, values[-1])
            changed = [given[name] for name in self.changed if given[name] is not None]
            outputs = shapes.empty_outputs(self.name, Arguments(**given), names)
            return outputs + [tensor.new_empty(tensor.shape) for tensor in changed]

        return self._define("", ", int wanted) -> Tensor[]", kernel, fake)

    def _define_in_place(self) -> Any:
        has_y = "y" in self.form.outputs

        def kernel(*values: Any) -> Tensor | None:
            given = self._named(values)
            outputs = {
                output: given[state]
                for state, output in self.states.items()
                if output is not None and given[state] is not None
            }
            results = self._run(given, outputs | {"y": True})
            return results[0] if has_y else None

        def fake(*values: Any) -> Tensor | None:
            given = Arguments(**self._named(values))
            return shapes.empty_outputs(self.name, given, ["y"])[0] if has_y else None

        return self._define(
            "_", ") -> Tensor" if has_y else ") -> ()", kernel, fake, [*self.states]
        )

    def _define_formula_vjp(self) -> Any:
        """An operator of its own, so that a compiler does not unroll a scan's formula."""

        def kernel(*values: Any) -> list[Tensor]:
            *head, wanted, needed, grads = values
            given = self._named(head)
            upstream = dict(zip(self.result_names(given, wanted), grads, strict=True))
            return gradients.by_formula(
                self.name, given, upstream, _chosen(self.parameters, needed)
            )

        def fake(*values: Any) -> list[Tensor]:
            given = self._named(values[:-3])
            return [
                given[n].new_empty(given[n].shape) for n in _chosen(self.parameters, values[-2])
            ]

        tail = ", int wanted, int needed, Tensor[] grads) -> Tensor[]"
        return self._define("_vjp", tail, kernel, fake)

    def _save(self, ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
        count = len(self.form.inputs)
        ctx.save_for_backward(*inputs[:count])
        ctx.scalars = inputs[count:]

    def _backward(self, ctx: Any, grads: list[Tensor]) -> tuple[Tensor | None, ...]:
        values, wanted = [*ctx.saved_tensors, *ctx.scalars[:-1]], ctx.scalars[-1]
        needed = mask_of(ctx.needs_input_grad[: len(self.form.inputs)])
        names = _chosen(self.parameters, needed)
        if self._formula_vjp is not None:
            found = dict(zip(names, self._formula_vjp(*values, wanted, needed, grads), strict=True))
        else:
            given = self._named(values)
            upstream = dict(zip(self.result_names(given, wanted), grads, strict=True))
            found = gradients.of_convolution(given, upstream, names)
        return (*(found.get(name) for name in self.parameters), None)


OPERATORS = {name: Operator(name) for name in CATALOG}
