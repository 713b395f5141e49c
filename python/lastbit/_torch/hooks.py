"""What the extension needs of PyTorch. Dtypes are numbered as in lastbit::DType.

A call has about a microsecond, so these are PyTorch's C functions wherever it has them.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad as forward_ad
from torch.nn import Parameter as Parameter

dtypes = (torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int64)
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
