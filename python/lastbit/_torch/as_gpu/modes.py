"""The two modes through which every call passes.

`Operators` lies below autograd, which therefore keeps PyTorch's own gradients. `Functions` lies
above it, and catches the few calls that PyTorch takes apart in a way that depends on the device.
"""

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._ops import OpOverload
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lastbit._as_gpu import GpuReport, UnknownOperationError
from lastbit._torch.as_gpu import (  # noqa: F401  They fill the table.
    arithmetic,
    attention,
    functions,
    norms,
    ordering,
    products,
    sums,
)
from lastbit._torch.as_gpu.exact import UNSPECIFIED_TIES, is_exact
from lastbit._torch.as_gpu.operands import is_integral
from lastbit._torch.as_gpu.shortcuts import QUERIES, is_exact_call
from lastbit._torch.as_gpu.table import Replacement, Unknown, family_of, replacement_of

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@functools.cache
def _is_composite(operator: OpOverload) -> bool:
    name = operator.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(
        name, _COMPOSITE
    )


@functools.cache
def _name_of(operator: OpOverload) -> str:
    return str(operator.overloadpacket)


def _tensors_in(*values: Any) -> list[Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _are_integral(tensors: list[Tensor]) -> bool:
    return all(is_integral(x.dtype) and not x.is_quantized for x in tensors)


def _are_plain(types: Sequence[type]) -> bool:
    return not types or types == (Tensor,)


def _is_strided(value: Any) -> bool:
    return not isinstance(value, Tensor) or (
        value.layout is torch.strided and (value.is_cpu or value.is_cuda) and not value.is_nested
    )


class Operators(TorchDispatchMode):
    def __init__(self, report: GpuReport, allow_unknown: bool) -> None:
        super().__init__()
        self._report = report
        self._allow_unknown = allow_unknown

    def meet_unknown(self, call: str) -> None:
        if not self._allow_unknown:
            raise UnknownOperationError(
                f"as_gpu: {call}: the GPU's bits are not known. as_gpu(allow_unknown=True) leaves "
                "such calls to PyTorch, and lists them"
            ) from None
        self._report.unknown[call] += 1

    def replace(
        self, name: str, replacement: Replacement, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """None leaves the call to PyTorch."""

        def note(reason: str) -> None:
            self._report.outside[f"{name}: {reason}"] += 1

        try:
            if not all(map(_is_strided, args)):
                if any(x.is_meta for x in _tensors_in(args)):
                    return None
                raise Unknown("on a tensor that is not strided, or on neither the CPU nor CUDA")
            return replacement(note, *args, **kwargs)
        except Unknown as detail:
            self.meet_unknown(f"{name} {detail}")
            return None

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if not _are_plain(types):
            return NotImplemented  # A subclass goes first, and its own calls come back here.
        replacement = replacement_of(func)
        if replacement is not None:
            result = self.replace(_name_of(func), replacement, args, kwargs)
            if result is not None:
                return result
        if _is_composite(func):
            with self:  # Autograd would have taken it apart, but inference mode skips autograd.
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        if replacement is not None or is_exact(func):
            return func(*args, **kwargs)
        return self._unlisted(func, args, kwargs)

    def _unlisted(self, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """From integers to integers, whatever PyTorch computes is exact."""
        inputs = _tensors_in(args, kwargs)
        if inputs and all(x.is_meta for x in inputs):
            return func(*args, **kwargs)
        name = _name_of(func)
        is_known = func.namespace == "aten" and family_of(func) not in UNSPECIFIED_TIES
        if not (is_known and inputs and _are_integral(inputs)):
            self.meet_unknown(name)
            return func(*args, **kwargs)
        result = func(*args, **kwargs)
        if not _are_integral(_tensors_in(result)):
            self.meet_unknown(name)
        return result


class _WithStockGradient(torch.autograd.Function):
    """The replacement's result, and the gradient of PyTorch's own function."""

    @staticmethod
    def forward(
        ctx: Any, result: list[Tensor], stock: Callable[..., Tensor], *tensors: Tensor
    ) -> Tensor:
        ctx.stock = stock
        ctx.save_for_backward(*tensors)
        return result[0].detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        needed, again = ctx.needs_input_grad[2:], torch.is_grad_enabled()
        with torch.enable_grad():
            # Views, so that a tensor that is given twice gets each share once.
            tensors = [x.view_as(x) for x in ctx.saved_tensors]
            wanted = [x for x, needs in zip(tensors, needed, strict=True) if needs]
            found = iter(
                torch.autograd.grad(ctx.stock(*tensors), wanted, grads, create_graph=again)
            )
        return (None, None, *[next(found) if needs else None for needs in needed])


def _with_stock_gradient(
    result: Tensor, func: Callable[..., Tensor], args: Sequence[Any], kwargs: dict[str, Any]
) -> Tensor:
    given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
    places = [place for place, value in given.items() if isinstance(value, Tensor)]
    others = {place: None if place in places else value for place, value in given.items()}

    def stock(*tensors: Tensor) -> Tensor:
        values = others | dict(zip(places, tensors, strict=True))
        positional = [values[place] for place in values if isinstance(place, int)]
        return func(*positional, **{k: v for k, v in values.items() if isinstance(k, str)})

    return _WithStockGradient.apply([result], stock, *[given[place] for place in places])


def _whole_calls() -> dict[Any, tuple[str, Replacement]]:
    calls: dict[Any, tuple[str, Replacement]] = {}
    for name, replacement in (
        ("linear", products.linear),
        ("rms_norm", norms.rms_norm),
        ("scaled_dot_product_attention", attention.attention),
    ):
        packet = getattr(torch.ops.aten, name)
        for function in (getattr(F, name), getattr(torch, name, packet), packet, packet.default):
            calls[function] = (f"aten.{name}", replacement)
    return calls


_WHOLE_CALLS = _whole_calls()


def _without_handover(function: Any) -> Callable[..., Any]:
    """A copy that runs its body even under a mode, so that the mode sees the calls within it."""
    names = function.__globals__ | {"has_torch_function": lambda _: False}
    return types.FunctionType(function.__code__, names, argdefs=function.__defaults__)


_multi_head_attention = _without_handover(F.multi_head_attention_forward)


class Functions(TorchFunctionMode):
    def __init__(self, operators: Operators) -> None:
        super().__init__()
        self._operators = operators

    def __torch_function__(
        self,
        func: Any,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in QUERIES:
            return func(*args, **kwargs)
        if _are_plain(types) and is_exact_call(func, args, kwargs):
            return self._unwatched(func, *args, **kwargs)
        if torch._C._is_any_autocast_enabled():
            self._operators.meet_unknown("torch.autocast")  # Each device casts other operations.
        elif func in _WHOLE_CALLS:
            result = self._whole_call(func, args, kwargs)
            if result is not None:
                return result
        elif func is F.multi_head_attention_forward:
            with self:
                return _multi_head_attention(*args, **kwargs)
        return func(*args, **kwargs)

    def _unwatched(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Spares a call the way through `Operators`, which costs more than most small kernels."""
        depth = torch._C._len_torch_dispatch_stack()
        if depth == 0 or torch._C._get_dispatch_stack_at(depth - 1) is not self._operators:
            return function(*args, **kwargs)
        torch._C._pop_torch_dispatch_stack(None)
        try:
            return function(*args, **kwargs)
        finally:
            torch._C._push_on_torch_dispatch_stack(self._operators)

    def _whole_call(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor | None:
        name, replacement = _WHOLE_CALLS[func]
        tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
        if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
            self._operators.meet_unknown(f"{name} under torch.func or forward-mode autograd")
            return None
        if any(type(x) not in (Tensor, torch.nn.Parameter) for x in tensors):
            if replacement is not products.linear:  # Its parts are the same on every device.
                self._operators.meet_unknown(f"{name} on a subclass of Tensor")
            return None
        arguments = (self._operators.replace, name, replacement, args, kwargs)
        if not torch.is_grad_enabled() or not any(x.requires_grad for x in tensors):
            return self._unwatched(*arguments)
        with torch.no_grad():
            result = self._unwatched(*arguments)
        return None if result is None else _with_stock_gradient(result, func, args, kwargs)
