"""PyTorch's two kinds of mode, through which every call in a block passes.

`Operators` lies below autograd, which therefore keeps PyTorch's own gradients. `Functions` lies
above it, and catches the few calls that PyTorch takes apart in a way that depends on the device.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode

from lastbit import _native
from lastbit._report import Block, OpenBlocks
from lastbit._torch import hooks
from lastbit._torch.as_gpu import (  # noqa: F401  Most are here to fill the table.
    arithmetic,
    attention,
    autocast,
    casts,
    channel_norms,
    convolution,
    exact,
    functions,
    norms,
    pooling,
    products,
    resizing,
    scaled_products,
    selection,
    sums,
    surroundings,
    updates,
    whole_calls,
)
from lastbit._torch.as_gpu.forms import is_replaced, replacement_of
from lastbit._torch.as_gpu.operands import FLOATS, is_integral
from lastbit._torch.as_gpu.origins import HOST_SCALARS, WIDENED
from lastbit._torch.as_gpu.rehearsal import Rehearsal, as_called
from lastbit._torch.as_gpu.shortcuts import QUERIES, as_operator, is_exact_call
from lastbit._torch.as_gpu.table import Note, Replacement, Unknown, family_of
from lastbit._torch.hooks import OpOverload

# Every model makes one of these calls early, and few make many.
_MODEL_SIGNS = frozenset(("convolution", "cos", "embedding", "sin"))
_PLAIN_TYPES = frozenset((Tensor, nn.Parameter))
_SCALAR_MAKERS = frozenset(
    (torch.tensor, torch.as_tensor, torch.scalar_tensor, torch.full, torch.ones)
)


class _Route(NamedTuple):
    name: str
    replacement: Replacement | None
    is_known: bool
    is_composite: bool
    shows_model: bool
    computes: bool


@functools.cache
def _route_of(operator: OpOverload) -> _Route:
    family, replaced = family_of(operator), is_replaced(operator)
    is_known = replaced or exact.is_exact(operator)
    replacement = replacement_of(operator) if is_known else None
    if operator.namespace == "lastbit" and is_known and exact.may_lack_gpu_order(operator):
        replacement = functools.partial(exact.watch_own_operation, operator)
    return _Route(
        str(operator.overloadpacket),
        replacement,
        is_known,
        hooks.is_composite(operator),
        shows_model=family in _MODEL_SIGNS,
        computes=replaced and family not in ("copy", "_to_copy"),
    )


def _has_function_mode() -> bool:
    """A mode leaves the stack while it passes a call on, as it has for all of `backward`."""
    return any(isinstance(mode, Functions) for mode in hooks.function_modes())


def _tensors_in(*values: Any) -> list[Tensor]:
    return [value for value in hooks.tree_leaves(values) if isinstance(value, Tensor)]


def _are_integral(tensors: list[Tensor]) -> bool:
    return all(is_integral(x.dtype) and not x.is_quantized for x in tensors)


def _are_plain(types: Sequence[type]) -> bool:
    return not types or types == (Tensor,)


def _is_strided(value: Any) -> bool:
    return not isinstance(value, Tensor) or (
        value.layout is torch.strided and (value.is_cpu or value.is_cuda) and not value.is_nested
    )


class Operators(hooks.TorchDispatchMode):
    def __init__(self, open_blocks: OpenBlocks) -> None:
        super().__init__()
        self.open = open_blocks  # Nested blocks share the modes.
        self.awaits_call = True
        self.passing: Rehearsal | None = None  # While it is set, it takes every call.
        self.closing = contextlib.ExitStack()

    def meet_call(self) -> None:
        self.open.meet_call()
        self.awaits_call = False

    def _meet_model(self) -> None:
        model = surroundings.running_model()
        for block in self.open.blocks:
            if model is not None and model not in block.models:
                block.models.add(model)
                with hooks.without_modes():
                    block.report.outside.update({*surroundings.doubts_of_model(model)})

    def replace(
        self, name: str, replacement: Replacement, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """None leaves the call to PyTorch."""
        if hooks.is_in_backward_pass():
            self.open.note("backward: a backward pass, which no recording covers")
        try:
            if not all(map(_is_strided, args)):
                if any(x.is_meta for x in _tensors_in(args)):
                    return None
                raise Unknown("on a tensor that is not strided, or on neither the CPU nor CUDA")
            return replacement(Note(name, self.open), *args, **kwargs)
        except Unknown as detail:
            self.open.meet_unknown(f"{name} {detail}")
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
        if self.passing is not None:
            return self.passing(func, *args, **kwargs)
        if self.awaits_call:
            self.meet_call()
        route = _route_of(func)
        if route.shows_model:
            self._meet_model()
        if route.replacement is not None:
            if route.computes and _has_function_mode():  # Then this call came past it.
                self.open.note_varying(
                    "TorchScript or C++: the mode sees only the parts of their calls"
                )
            result = self.replace(route.name, route.replacement, args, kwargs)
            if result is not None:
                return result
        if route.is_composite:
            # Autograd would have taken it apart, but inference mode skips autograd.
            with self, autocast.resumed():
                return hooks.run_composite(func, args, kwargs)
        if func is torch.ops.aten.allclose.default:
            with self:
                return bool(torch.isclose(*args, **kwargs).all())
        return func(*args, **kwargs) if route.is_known else self._unlisted(func, args, kwargs)

    def _unlisted(self, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """From integers to integers nothing is rounded, so such a call may run."""
        inputs = _tensors_in(args, kwargs)
        if inputs and all(x.is_meta for x in inputs):
            return func(*args, **kwargs)
        name, family = _route_of(func).name, family_of(func)
        may_run = func.namespace == "aten" and family not in exact.UNSPECIFIED_TIES
        if not (may_run and inputs and _are_integral(inputs)):
            self.open.meet_unknown(name)
            return func(*args, **kwargs)
        replacement = replacement_of(func)
        result = replacement and self.replace(name, replacement, args, kwargs)
        result = func(*args, **kwargs) if result is None else result
        if not _are_integral(_tensors_in(result)):
            self.open.meet_unknown(name)
        elif family not in exact.EXACT_ON_INTEGERS:
            self.open.note(f"{name}: on integers, but in no recording")
        return result


class Functions(TorchFunctionMode):
    def __init__(self, operators: Operators) -> None:
        super().__init__()
        self._operators, self._open = operators, operators.open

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
        if not _native.is_float_mode_default():
            raise RuntimeError(
                f"{self._open.mode.function}: expected rounding to nearest with subnormals, got "
                "another mode. It was changed inside the block, as by "
                "torch.set_flush_denormal(True); do that before it"
            )
        if torch.is_grad_enabled() and (checkpoint := hooks.running_checkpoint()) is not None:
            if not hasattr(checkpoint.recompute_fn, "__wrapped__"):
                # Its second run must make the same choices, such as of a token's experts.
                checkpoint.recompute_fn = self._open.blocks[-1].again(checkpoint.recompute_fn)
        if hooks.compiler_at_work():
            self._open.note("torch.compile: it ran eagerly, and compiled kernels round less")
        if hooks.is_autocasting() and func is not F.multi_head_attention_forward:
            return self._autocast(func, args, kwargs)
        if _are_plain(types) and is_exact_call(func, args, kwargs):
            return self._unwatched(func, *args, **kwargs)
        if func in whole_calls.REPLACED:
            return self._whole_call(func, args, kwargs)
        if func is F.multi_head_attention_forward:
            if args and args[0] is args[1] and not kwargs.get("training"):
                self._open.note("multi_head_attention: the stock GPU may fuse self-attention")
            with self:
                return whole_calls.multi_head_attention(*args, **kwargs)
        if (call := as_operator(func, args, kwargs)) and _is_untracked(args[0]):
            result = self._computed(_route_of(call[0]), call[1], {})
            return func(*args, **kwargs) if result is None else result
        return self._by_operators(func, args, kwargs)

    def _by_operators(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if func in whole_calls.DEVICE_DEPENDENT:
            self._open.note_varying(whole_calls.DEVICE_DEPENDENT[func])
        result = func(*args, **kwargs)
        if type(result) is Tensor:
            WIDENED.discard(result)  # The program asked for this cast, so a GPU makes it too.
            if result.ndim == 0 and _stays_on_host(func, args, kwargs):
                HOST_SCALARS.add(result)
        return result

    def _autocast(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with autocast.in_force():
            if func not in whole_calls.REPLACED:
                return self._by_operators(func, args, kwargs)
            args, kwargs = autocast.arguments(whole_calls.REPLACED[func].default, args, kwargs)
            with autocast.paused():
                return self._whole_call(func, args, kwargs)

    def _passed_to(self, passing: Rehearsal, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            self._operators.passing = passing
            return call(*args, **kwargs)
        finally:
            self._operators.passing = None

    def _unwatched(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Spares a call the way through `Operators`, which costs more than most small kernels."""
        if self._operators.awaits_call:
            self._operators.meet_call()
        depth = hooks.dispatch_modes()
        if depth == 0 or hooks.dispatch_mode_at(depth - 1) is not self._operators:
            return self._passed_to(as_called, function, *args, **kwargs)
        try:  # Ctrl-C can strike as soon as a call returns.
            hooks.pop_dispatch_mode(None)
            return function(*args, **kwargs)
        finally:
            hooks.push_dispatch_mode(self._operators)

    def _computed(self, route: _Route, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Other modes do not see the parts, which differ the first time that a call is made."""
        assert route.replacement is not None
        if hooks.dispatch_modes() == 1:
            return self._unwatched(
                self._operators.replace, route.name, route.replacement, args, kwargs
            )
        self._operators.meet_call()
        with hooks.without_modes():
            return self._operators.replace(route.name, route.replacement, args, kwargs)

    def _whole_call(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        packet = whole_calls.REPLACED[func]
        tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
        if hooks.is_in_forward_mode() or hooks.is_under_torch_func():
            self._open.meet_unknown(f"{packet} under torch.func or forward-mode autograd")
            return func(*args, **kwargs)
        if not _PLAIN_TYPES.issuperset(map(type, tensors)):
            if plain := attention.without_causal_bias(Note(str(packet), self._open), args, kwargs):
                return self._whole_call(func, (), plain)
            if packet is not torch.ops.aten.linear:  # Its parts are the same on every device.
                self._open.meet_unknown(f"{packet} on a subclass of Tensor")
            return func(*args, **kwargs)
        has_out = kwargs.get("out") is not None
        if has_out and len(tensors) == 4:
            self._open.note(f"{packet}: a bias and an out, for which the GPU may round twice")
        route = _route_of(packet.out if has_out else packet.default)
        named = kwargs if has_out or not kwargs else {k: kwargs[k] for k in kwargs if k != "out"}
        if not torch.is_grad_enabled() or not any(x.requires_grad for x in tensors):
            result = self._computed(route, args, named)
        else:
            with torch.no_grad():  # PyTorch refuses an `out` here.
                result = None if has_out else self._computed(route, args, named)
            if result is not None:
                # PyTorch's own graph gets the values, so that autograd sees nothing unusual.
                recorder = (
                    whole_calls.without_products if packet is torch.ops.aten.linear else as_called
                )
                with attention.any_backend():
                    stock = self._passed_to(recorder, func, *args, **kwargs)
                self._passed_to(as_called, lambda: stock.data.copy_(result))
                return stock
        return func(*args, **kwargs) if result is None else result


def _is_untracked(x: Tensor) -> bool:
    """Whether nothing but `Operators` needs to see a call on it."""
    if type(x) is not Tensor or x.requires_grad or x.ndim == 0 or x.dtype not in FLOATS:
        return False
    if hooks.is_in_forward_mode() or hooks.is_under_torch_func() or hooks.is_tracing():
        return False
    return hooks.dispatch_modes() == 1


def _stays_on_host(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if kwargs.get("device") is not None or any(isinstance(x, (str, torch.device)) for x in args):
        return False
    tensors = [x for x in args if isinstance(x, Tensor)]
    return all(x in HOST_SCALARS for x in tensors) if tensors else func in _SCALAR_MAKERS


def _enter_modes(open_blocks: OpenBlocks) -> Operators:
    operators, thread = Operators(open_blocks), threading.current_thread()

    def on_step(optimizer: torch.optim.Optimizer, *arguments: Any) -> None:
        if threading.current_thread() is thread and (line := surroundings.doubt_of_step(optimizer)):
            open_blocks.note(line)

    def on_buffer(module: nn.Module, name: str, buffer: Tensor) -> None:
        if threading.current_thread() is thread:
            surroundings.remember_buffer(module, name)

    with contextlib.ExitStack() as stack:
        stack.enter_context(register_optimizer_step_pre_hook(on_step))
        stack.enter_context(nn.modules.module.register_module_buffer_registration_hook(on_buffer))
        stack.enter_context(autocast.standing_in_for_cuda(open_blocks))
        stack.enter_context(operators)
        stack.enter_context(Functions(operators))
        operators.closing = stack.pop_all()
    return operators


@contextlib.contextmanager
def watching_calls(open_blocks: OpenBlocks, block: Block) -> Iterator[None]:
    """The modes last until the thread's last block ends, which a generator's may do out of turn."""
    modes = map(hooks.dispatch_mode_at, range(hooks.dispatch_modes()))
    operators = next((mode for mode in modes if isinstance(mode, Operators)), None)
    # One of autograd's threads has the modes of the thread that it serves, with that one's blocks.
    lists = {open_blocks, open_blocks if operators is None else operators.open}
    try:
        for each in lists:
            each.add(block)
        operators = operators or _enter_modes(open_blocks)
        operators.awaits_call = True
        with contextlib.nullcontext() if _has_function_mode() else Functions(operators):
            yield
    finally:
        for each in lists:
            each.remove(block)
        if operators is not None and not operators.open.blocks:
            operators.closing.close()
