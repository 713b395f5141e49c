"""The catalog as `torch.ops.lastbit`, for autograd and for tracing.

Each operation has an operator that changes nothing and returns a list: the outputs chosen by the
bits of `wanted`, then new values of what the operation changes in place. `dtypes` gives outputs
the dtype of the caller's own tensors. An operation that carries a state has a second operator, with
a trailing underscore, that updates it in place and has no gradient. Arguments that an operation
gained after its release come last in each schema, with defaults, so that saved programs still load.
"""

from collections.abc import Sequence
from types import SimpleNamespace as Arguments
from typing import Any

import torch
from torch import Tensor

from lastbit._catalog import CATALOG
from lastbit._convention import Convention
from lastbit._dtypes import PYTHON_NAMES
from lastbit._torch import gradients, shapes

#: Indexed by an output's code. 0 leaves the dtype to the operation.
_DTYPES = (None, *[getattr(torch, name) for name in PYTHON_NAMES.values()])
MOST_OUTPUTS = 10


def dtype_codes(outputs: Sequence[Any]) -> int:
    """Packs a code of six bits for each output. The two low bits of all the codes come first,
    which is all that the first four codes have, and where saved programs hold them."""
    codes = [_DTYPES.index(x.dtype) if isinstance(x, Tensor) else 0 for x in outputs]
    low = sum([(code & 3) << 2 * i for i, code in enumerate(codes)])
    return low | sum([(code >> 2) << 4 * i for i, code in enumerate(codes)]) << 2 * MOST_OUTPUTS


def dtype_at(codes: int, position: int) -> torch.dtype | None:
    """The reverse, for one output."""
    high = codes >> 2 * MOST_OUTPUTS + 4 * position & 15
    return _DTYPES[high << 2 | codes >> 2 * position & 3]


def mask_of(flags: Sequence[bool]) -> int:
    return sum([1 << bit for bit, flag in enumerate(flags) if flag])


def _chosen(names: Sequence[str], mask: int) -> list[str]:
    return [name for bit, name in enumerate(names) if mask >> bit & 1]


def _is_like(first: Tensor, second: Tensor) -> bool:
    return first.dtype == second.dtype and first.shape == second.shape


def _zeros_like(tensor: Tensor) -> Tensor:
    """With the memory of one element."""
    return tensor.new_zeros(()).expand(tensor.shape)


class Operator:
    def __init__(self, name: str) -> None:
        self.name = name
        self.described = CATALOG[name]
        self.form = Convention(name)
        self.added = self.described.added
        self.released = tuple(
            x for x in self.form.inputs + self.form.options if x not in self.added
        )
        self.parameters = self.released + self.added
        self.option_kinds = self.described.options
        self.states = self.described.states
        self.moved = self.described.moved
        self.changed = tuple(state for state, output in self.states.items() if output is None)
        self._gradient: Any = None if self.described.gradient == "none" else gradients.own(name)
        self.functional = self._define_functional()
        self.in_place = self._define_in_place() if self.states else None
        by_formula = self.described.gradient == "formula"
        self._formula_vjp = self._define_formula_vjp() if by_formula else None

    def result_names(self, given: dict[str, Any], wanted: int) -> list[str]:
        changed = [name for name in self.changed if given[name] is not None]
        return _chosen(self.form.outputs, wanted) + changed

    def arguments(self, given: dict[str, Any], *own: Any) -> list[Any]:
        """In the order of a schema, whose `own` arguments follow the released ones."""
        return [*[given[x] for x in self.released], *own, *[given[x] for x in self.added]]

    def _named(self, values: Sequence[Any], own: int = 0) -> tuple[dict[str, Any], list[Any]]:
        """The reverse. PyTorch drops the last arguments while they are at their defaults."""
        filled, count = [*values, *[None] * (own + len(self.added))], len(self.released)
        named = zip(self.parameters, filled[:count] + filled[count + own :], strict=False)
        return dict(named), filled[count : count + own]

    def _run(self, given: dict[str, Any], outputs: dict[str, Any]) -> list[Tensor]:
        results = self.form.plan.run(
            tuple(given[name] for name in self.form.inputs),
            tuple(outputs.get(name, False) for name in self.form.outputs),
            tuple(given[name] for name in self.form.options),
            True,
        )
        return [result for result in results if result is not None]

    def _define(
        self,
        suffix: str,
        own: str,
        returns: str,
        kernel: Any,
        fake: Any,
        mutates: Sequence[str] = (),
    ) -> Any:
        types = {x: f"Tensor({x}!)" if x in mutates else "Tensor" for x in self.form.inputs}
        types |= {x: "SymInt" if kind == "int" else kind for x, kind in self.option_kinds.items()}
        declared = {x: f"{types[x]}? {x}{'=None' * (x in self.added)}" for x in self.parameters}
        definition = torch.library.custom_op(
            f"lastbit::{self.name}{suffix}",
            kernel,
            mutates_args=mutates,
            schema=f"({', '.join(filter(None, self.arguments(declared, own)))}) -> {returns}",
        )
        definition.register_fake(fake)
        if not suffix and self._gradient is not None:
            definition.register_autograd(self._backward, setup_context=self._save)
        return getattr(torch.ops.lastbit, self.name + suffix).default

    def _empty_outputs(
        self, given: dict[str, Any], names: Sequence[str], dtypes: dict[str, torch.dtype]
    ) -> list[Tensor]:
        """With the shapes, dtypes and strides that the extension gives them."""
        described = getattr(shapes, self.name)(Arguments(**given))
        first = next(value for value in given.values() if isinstance(value, Tensor))
        outputs = []
        for name in names:
            shape, dtype = described[name]()
            dtype = dtypes.get(name, dtype)
            model = given.get(self.described.memory_order.get(name, ""))
            if model is not None and model.stride(-2) == 1 and model.stride(-1) != 1:
                outputs.append(first.new_empty((*shape[:-2], shape[-1], shape[-2]), dtype=dtype).mT)
            else:
                outputs.append(first.new_empty(shape, dtype=dtype))
        return outputs

    def _given_dtypes(self, given: int | None) -> dict[str, torch.dtype]:
        found = {name: dtype_at(given or 0, i) for i, name in enumerate(self.form.outputs)}
        return {name: dtype for name, dtype in found.items() if dtype is not None}

    def _define_functional(self) -> Any:
        def kernel(*values: Any) -> list[Tensor]:
            given, (wanted, codes) = self._named(values, 2)
            outputs: dict[str, Any] = dict.fromkeys(_chosen(self.form.outputs, wanted), True)
            dtypes = self._given_dtypes(codes)
            for pool in self.described.pools if given.get("state_indices") is not None else ():
                if given[pool] is not None and (successor := self.states[pool]):
                    dtypes[successor] = given[pool].dtype  # Slots exist only in place.
            if dtypes:
                empty = self._empty_outputs(given, [*dtypes], dtypes)
                outputs.update(zip(dtypes, empty, strict=True))
            for state, output in self.states.items():
                # A state keeps a dtype of its own only in place, so it is copied to its successor.
                if given[state] is None:
                    continue
                if output is None:
                    given[state] = given[state].clone(memory_format=torch.contiguous_format)
                elif output in dtypes and _is_like(given[state], outputs[output]):
                    given[state] = outputs[output].copy_(given[state])
            changed = [given[name] for name in self.changed if given[name] is not None]
            return self._run(given, outputs) + changed

        def fake(*values: Any) -> list[Tensor]:
            given, (wanted, codes) = self._named(values, 2)
            names, dtypes = _chosen(self.form.outputs, wanted), self._given_dtypes(codes)
            changed = [given[name] for name in self.changed if given[name] is not None]
            outputs = self._empty_outputs(given, names, dtypes)
            return outputs + [tensor.new_empty(tensor.shape) for tensor in changed]

        return self._define("", "int wanted, int dtypes=0", "Tensor[]", kernel, fake)

    def _define_in_place(self) -> Any:
        has_y = "y" in self.form.outputs

        def kernel(*values: Any) -> Tensor | None:
            given = self._named(values)[0]
            outputs = {
                output: given[state]
                for state, output in self.states.items()
                if output is not None and given[state] is not None
            }
            results = self._run(given, outputs | {"y": True})
            return results[0] if has_y else None

        def fake(*values: Any) -> Tensor | None:
            return self._empty_outputs(self._named(values)[0], ["y"], {})[0] if has_y else None

        return self._define("_", "", "Tensor" if has_y else "()", kernel, fake, [*self.states])

    def _define_formula_vjp(self) -> Any:
        """An operator of its own, so that a compiler does not unroll a scan's formula."""

        def kernel(*values: Any) -> list[Tensor]:
            given, (wanted, needed, grads) = self._named(values, 3)
            upstream = dict(zip(self.result_names(given, wanted), grads, strict=True))
            return gradients.by_formula(
                self.name, given, upstream, _chosen(self.parameters, needed)
            )

        def fake(*values: Any) -> list[Tensor]:
            given, (_, needed, _) = self._named(values, 3)
            return [given[n].new_empty(given[n].shape) for n in _chosen(self.parameters, needed)]

        own = "int wanted, int needed, Tensor[] grads"
        return self._define("_vjp", own, "Tensor[]", kernel, fake)

    def _save(self, ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
        given, (ctx.wanted, _) = self._named(inputs, 2)
        tensors = [given[name] for name in self.form.inputs]
        ctx.save_for_backward(*tensors)
        ctx.options = {name: given[name] for name in self.form.options}
        ctx.set_materialize_grads(False)
        ctx.zero_grads = [_zeros_like(result) for result in output]
        if self.moved:
            # The gradient of moved elements needs no values. So, as with torch.cat, a state may
            # be differentiated after an earlier backward pass has freed the saved tensors.
            ctx.without_values = [
                x if x is None else _zeros_like(x) if x.is_floating_point() else x.clone()
                for x in tensors
            ]

    def _backward(self, ctx: Any, grads: list[Tensor | None]) -> tuple[Tensor | None, ...]:
        names = [name for name, needs in self._named(ctx.needs_input_grad, 2)[0].items() if needs]
        has_y = "y" in self.form.outputs and ctx.wanted & 1 == 1
        if self.moved and (not has_y or grads[0] is None):
            tensors = ctx.without_values
            names = [name for name in names if any(name in x for x in self.moved.values())]
        else:
            tensors = ctx.saved_tensors
        given = dict(zip(self.form.inputs, tensors, strict=True)) | ctx.options
        upstream = [z if g is None else g for g, z in zip(grads, ctx.zero_grads, strict=True)]
        found = {}
        if names and self._formula_vjp is not None:
            needed = mask_of([name in names for name in self.parameters])
            returned = self._formula_vjp(*self.arguments(given, ctx.wanted, needed, upstream))
            found = dict(zip(names, returned, strict=True))
        elif names:
            by_name = dict(zip(self.result_names(given, ctx.wanted), upstream, strict=True))
            found = self._gradient(given, by_name, names)
        results = self.arguments({name: found.get(name) for name in self.parameters}, None, None)
        return tuple(results[: len(ctx.needs_input_grad)])


OPERATORS = {name: Operator(name) for name in CATALOG}
