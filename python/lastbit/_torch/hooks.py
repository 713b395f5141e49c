"""Every private name of PyTorch's that the package uses, so that a new release breaks one file.

The extension reads the first part. Its calls have about a microsecond, so these are PyTorch's C
functions wherever it has them. Dtypes are numbered as in lastbit::DType.
"""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload as OpOverload
from torch._prims_common import suggest_memory_format as suggest_memory_format
from torch._subclasses.fake_tensor import FakeTensor as FakeTensor
from torch.autograd import forward_ad as forward_ad
from torch.nn import Parameter as Parameter
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves as tree_leaves

from lastbit._dtypes import PYTHON_NAMES

dtypes = tuple(getattr(torch, name) for name in PYTHON_NAMES.values())
exchange_api = getattr(Tensor, "__dlpack_c_exchange_api__", None)


def _has_memory(tensor: Tensor) -> bool:
    if tensor.is_meta or not torch._C._has_storage(tensor):
        return False
    return not (tensor._is_zerotensor() or torch._is_functional_tensor(tensor))


def describe(tensor: Tensor, operation: str, argument: str, allowed: str) -> tuple[Any, ...] | None:
    """`(address, dtype, GPU or -1, shape, strides)`, or None if only the dispatcher can read it."""
    if tensor.dtype not in dtypes:
        expected, got = allowed, str(tensor.dtype)
    elif tensor.is_nested or tensor.layout is not torch.strided:
        expected, got = (
            "a strided tensor",
            "a nested one" if tensor.is_nested else str(tensor.layout),
        )
    elif tensor.is_neg() or not _has_memory(tensor):
        return None
    elif tensor.is_cpu or (tensor.is_cuda and torch.version.hip is None):
        code = dtypes.index(tensor.dtype)
        return tensor.data_ptr(), code, tensor.get_device(), tensor.shape, tensor.stride()
    else:
        expected, got = "a tensor on the CPU or an NVIDIA GPU", f"one on {tensor.device}"
    raise TypeError(f"{operation}: {argument}: expected {expected}, got {got}")


def _empty(device: str, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def _allocator(device: str) -> Callable[..., Tensor]:
    """The one that compiled graphs use, which is three times as fast as `torch.empty_strided`."""
    guards = torch._C._dynamo.guards
    return getattr(guards, f"_empty_strided_{device}", functools.partial(_empty, device))


def _openmp() -> tuple[int | None, ...] | None:
    """The addresses of what starts a team of PyTorch's threads, if its runtime has GCC's calls."""
    library = ctypes.CDLL(torch._C.__file__)  # A search covers the libraries that it loaded.
    names = ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")
    if not torch._C.has_openmp or not all(hasattr(library, name) for name in names):
        return None
    return tuple(ctypes.cast(library[name], ctypes.c_void_p).value for name in names)


openmp = _openmp()
empty_cpu = _allocator("cpu")
empty_cuda = _allocator("cuda")
dispatch_modes = torch._C._len_torch_dispatch_stack
is_tracing = torch._C._is_tracing
# Not empty for a negated view. `is_neg` releases the GIL, so beside a busy thread it takes
# milliseconds, and in a daemon thread it may abort the interpreter's exit.
lazy_flags = torch._C._get_tensor_metadata  # type: ignore[attr-defined]
is_grad_enabled = torch.is_grad_enabled
threads = torch.get_num_threads
bump_versions = torch._C._increment_version
enter_device = torch.cuda._exchange_device
restore_device = torch.cuda._maybe_exchange_device
current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)

# Autograd and tracing.
assert_in_graph = torch._assert_async
is_under_torch_func = torch._C._are_functorch_transforms_active


def is_exporting() -> bool:
    # PyTorch 2.11 takes is_exporting() to be true under torch.compile too, but its flag is right.
    flag = getattr(torch.compiler, "_is_exporting_flag", None)
    return torch.compiler.is_exporting() if flag is None else flag


def is_in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_in_backward_pass() -> bool:
    return torch._C._current_graph_task_id() >= 0


def running_checkpoint() -> Any:
    """The record of the non-reentrant checkpoint that is running. It has a `recompute_fn`."""
    saving: Any = torch._C._autograd._top_saved_tensors_default_hooks(False)
    if saving is None or not getattr(saving[0], "__qualname__", "").startswith("_checkpoint_hook."):
        return None
    return saving[0].__closure__[saving[0].__code__.co_freevars.index("frame")].cell_contents


def base_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def is_ordinary_view(view: Tensor) -> bool:
    """Autograd forbids writing to others: those from chunk, split, unbind or no_grad."""
    autograd = torch._C._autograd
    return autograd._get_creation_meta(view) == autograd.CreationMeta.DEFAULT


@contextlib.contextmanager
def autograd_inside_operator() -> Iterator[None]:
    keys, excluding = torch._C.DispatchKey, torch._C._SetExcludeDispatchKeyGuard
    with excluding(keys.AutogradFunctionality, False), excluding(keys.ADInplaceOrView, False):
        yield


# The dispatcher, and the state of the calling thread, as the modes need them.
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
dispatch_mode_at = torch._C._get_dispatch_stack_at
pop_dispatch_mode = torch._C._pop_torch_dispatch_stack
push_dispatch_mode = torch._C._push_on_torch_dispatch_stack
function_modes = torch.overrides._get_current_function_mode_stack
is_autocasting = torch._C._is_any_autocast_enabled
attention_priority = torch._C._get_sdp_priority_order
compiler_at_work = torch._C._dynamo.eval_frame.get_eval_frame_callback


def may_split_products(dtype: torch.dtype) -> bool:
    """`torch.backends.cuda.matmul` takes several times as long to say so."""
    if dtype == torch.float16:
        return torch._C._get_cublas_allow_fp16_reduced_precision_reduction()[1]
    return torch._C._get_cublas_allow_bf16_reduced_precision_reduction()[1]


def schema_of(operator: OpOverload) -> torch.FunctionSchema:
    return operator._schema


@functools.cache
def is_composite(operator: OpOverload) -> bool:
    """Whether PyTorch defines it through other operators."""
    name = operator.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(
        name, _COMPOSITE
    )


def run_composite(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return operator._op_dk(_COMPOSITE, *args, **kwargs)


def convolution_format(x: Tensor, weight: Tensor, *others: Any) -> torch.memory_format:
    """Checks the arguments of `aten.convolution`, and gives the memory format of its result."""
    backend = torch._C._select_conv_backend(x, weight, *others)
    if x.ndim == 3:
        x, weight = x.contiguous().unsqueeze(2), weight.unsqueeze(2)
    return torch._C._conv_determine_backend_memory_format(x, weight, backend)


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


# The modes' own autocast borrows the key of a device on which they never run.
_OWN_AUTOCAST: Any = torch._C._parse_dispatch_key("AutocastIPU")


def register_own_autocast(names: Iterable[str], kernel: Callable[..., Any]) -> object:
    """For these overloads in `aten`. `kernel` takes the overload first. Keep the result alive."""
    others, listed = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, _OWN_AUTOCAST.name)
    for name in names:
        family, _, overload = name.partition(".")
        operator = getattr(getattr(torch.ops.aten, family), overload or "default")
        listed.impl(operator, functools.partial(kernel, operator), _OWN_AUTOCAST.name)
    return others, listed


@contextlib.contextmanager
def own_autocast(is_on: bool) -> Iterator[None]:
    """Turns PyTorch's autocast off, and the kernels of `register_own_autocast` on or off."""
    keys, excluding = torch._C.DispatchKey, torch._C._SetExcludeDispatchKeyGuard
    with excluding(keys.AutocastCPU, True), excluding(keys.AutocastCUDA, True):
        with torch._C._IncludeDispatchKeyGuard(_OWN_AUTOCAST), excluding(_OWN_AUTOCAST, not is_on):
            yield


# The insides of a module.
MODULE_CALL = torch.nn.Module._call_impl.__code__


def has_hooks(module: torch.nn.Module) -> bool:
    shared = torch.nn.modules.module
    own = module._forward_hooks or module._forward_pre_hooks
    backward = module._backward_hooks or module._backward_pre_hooks
    return bool(own or backward or shared._global_forward_hooks or shared._global_forward_pre_hooks)


def forward_pre_hooks(module: torch.nn.Module) -> list[Any]:
    return [*module._forward_pre_hooks.values()]


def unsaved_buffers(module: torch.nn.Module) -> set[str]:
    """The names of those that a checkpoint leaves out."""
    return module._non_persistent_buffers_set
