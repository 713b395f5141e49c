"""Serves an operator's plain, in-place and `out=` forms from the one replacement in the table."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from lastbit._torch.as_gpu.operands import cast, is_aligned, is_integral
from lastbit._torch.as_gpu.rehearsal import as_called, rehearse, with_layout
from lastbit._torch.as_gpu.table import (
    FAMILIES,
    OVERLOADS,
    Entry,
    Note,
    Replacement,
    Unknown,
    family_of,
)
from lastbit._torch.hooks import OpOverload, schema_of, tree_leaves

_PLACEMENT = ("dtype", "layout", "device", "pin_memory")
# Many of the GPU's kernels compute in the dtype of their output. These do so with integers,
_NARROWED_FIRST = frozenset(
    "maximum minimum fmax fmin clamp_min bitwise_left_shift bitwise_right_shift".split()
)
# and these round the result of the operands' dtype, as the CPU does.
_CONVERTED_AFTER = frozenset("add sub mul div".split())
# The GPU chooses their kernel or its order by the output's layout too.
_ORDERED_BY_OUTPUT = frozenset("addmm baddbmm bmm cumsum linear mean mm sum".split())


def _parameters(operator: OpOverload) -> list[tuple[str, str]]:
    return [(a.name, str(a.type)) for a in schema_of(operator).arguments if not a.is_out]


def _plain_form(operator: OpOverload) -> OpOverload | None:
    packet = getattr(torch.ops.aten, family_of(operator), None)
    wanted = _parameters(operator)
    for name in [] if packet is None else packet.overloads():
        other = getattr(packet, name)
        found = _parameters(other)
        # A factory's `out` stands for its dtype and device.
        if not schema_of(other).is_mutable and found[: len(wanted)] == wanted:
            if tuple(name for name, _ in found[len(wanted) :]) in ((), _PLACEMENT):
                return other
    return None


def _entry_of(operator: OpOverload) -> Entry | None:
    return OVERLOADS.get(operator.__name__.removesuffix(".default"))


def _serve(operator: OpOverload, entry: Entry, note: Note, *args: Any, **kwargs: Any) -> Any:
    try:
        result = entry.replacement(note, *args, **kwargs)
    except Unknown:
        raise
    except Exception as error:
        failure = error
    else:
        if result is None or entry.rehearsal is None:
            return result
        layouts = rehearse(entry.rehearsal, operator, args, kwargs)
        if isinstance(result, tuple):
            return tuple(map(with_layout, result, layouts))
        return with_layout(result, layouts[0])
    if not schema_of(operator).is_mutable:
        (entry.rehearsal or as_called)(operator, *args, **kwargs)  # Its own error goes first.
    raise failure


def _overlaps(targets: list[Tensor], args: Sequence[Any]) -> Hashable:
    """How far each argument lies from each target whose memory it shares."""
    homes = [(y.untyped_storage().data_ptr(), y.data_ptr()) for y in targets]
    return tuple(
        x.data_ptr() - start if x.untyped_storage().data_ptr() == home else None
        for x in (*targets, *args)
        if isinstance(x, Tensor)
        for home, start in homes
    )


class _WritingForm:
    def __init__(self, operator: OpOverload, plain: OpOverload) -> None:
        self._operator, self._plain, self._entry = operator, plain, _entry_of(plain)
        self._family = family_of(operator)
        self._outs = [a.name for a in schema_of(operator).arguments if a.is_out]
        self._named = {a.name for a in schema_of(plain).arguments if a.kwarg_only}

    def __call__(self, note: Note, *args: Any, **kwargs: Any) -> Any:
        targets = [kwargs[name] for name in self._outs] or [args[0]]
        first, options = targets[0], {k: v for k, v in kwargs.items() if k not in self._outs}
        if not isinstance(first, Tensor):
            return None
        if "dtype" in self._named and options.get("dtype") is None:
            options["dtype"] = first.dtype
        if "device" in self._named:
            options["device"] = first.device
        results = None
        if self._entry is not None:
            results = _serve(self._plain, self._entry, note, *args, **options)
        if self._converts(first, results, args, options):
            if self._family in _NARROWED_FIRST and is_integral(first.dtype):
                narrow = [x.to(first.dtype) if isinstance(x, Tensor) else x for x in args]
                results = self._plain(*narrow, **options)
            if self._family not in _CONVERTED_AFTER or first.dtype.is_complex:
                note("an output in another dtype than the result's")
            results = self._plain(*args, **options) if results is None else results
        if results is None:
            return None
        results = tree_leaves(results)
        self._prepare(targets, results, args, kwargs)
        if self._family in _ORDERED_BY_OUTPUT and not (first.is_contiguous() and is_aligned(first)):
            note("an output that is not contiguous, or starts inside a group of 16 bytes")
        for target, result in zip(targets, results, strict=True):
            target.copy_(cast(result, target.dtype))
        return first if len(targets) == 1 else tuple(targets)

    def _converts(
        self, target: Tensor, results: Any, args: Sequence[Any], options: dict[str, Any]
    ) -> bool:
        if results is not None:
            return bool(
                (results[0] if isinstance(results, tuple) else results).dtype != target.dtype
            )
        if not self._outs and torch.Tag.pointwise not in self._plain.tags:
            return False
        dtypes = {x.dtype for x in tree_leaves(args) if isinstance(x, Tensor)}
        if dtypes <= {target.dtype, torch.bool} and not self._outs:
            return False
        return rehearse(as_called, self._plain, args, options)[0][2] != target.dtype

    def _prepare(
        self,
        targets: list[Tensor],
        results: list[Tensor],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> None:
        """Leaves it to PyTorch to refuse a target or resize it. The results overwrite its own."""
        rehearsal = self._entry and self._entry.rehearsal or as_called
        try:
            if any(y.shape != result.shape for y, result in zip(targets, results, strict=True)):
                rehearsal(self._operator, *args, **kwargs)
            else:
                rehearse(rehearsal, self._operator, args, kwargs, _overlaps(targets, args))
        except NotImplementedError:  # Only the GPU has this kernel.
            for target, result in zip(targets, results, strict=True):
                target.resize_(result.shape)


def _first_of(*replacements: Replacement) -> Replacement:
    def replacement(note: Note, *args: Any, **kwargs: Any) -> Any:
        results = (each(note, *args, **kwargs) for each in replacements)
        return next((result for result in results if result is not None), None)

    return replacements[0] if len(replacements) == 1 else replacement


def is_replaced(operator: OpOverload) -> bool:
    if operator.namespace != "aten":
        return False
    plain = _plain_form(operator) if schema_of(operator).is_mutable else None
    return _entry_of(operator) is not None or (plain is not None and _entry_of(plain) is not None)


def replacement_of(operator: OpOverload) -> Replacement | None:
    """An exact operator has one too if it is watched, or if it may convert into its output."""
    if operator.namespace != "aten":
        return None
    steps: list[Replacement] = []
    if family_of(operator) in FAMILIES:
        steps.append(functools.partial(FAMILIES[family_of(operator)], operator))
    entry = _entry_of(operator)
    if entry is not None:
        steps.append(functools.partial(_serve, operator, entry))
    elif schema_of(operator).is_mutable and (plain := _plain_form(operator)) is not None:
        # Rehearsing a draw would use up random numbers.
        if torch.Tag.nondeterministic_seeded not in operator.tags:
            steps.append(_WritingForm(operator, plain))
    return _first_of(*steps) if steps else None
