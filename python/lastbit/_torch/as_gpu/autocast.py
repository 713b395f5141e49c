"""`torch.autocast` with the casts of a GPU, for tensors on any device.

The CPU's autocast converts other operators than CUDA's does. Both are switched off for a call, and
CUDA's rules run in their place, at the same level of the dispatcher. So they also reach the parts
of an operator that PyTorch composes.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from lastbit._report import OpenBlocks
from lastbit._torch import hooks
from lastbit._torch.hooks import OpOverload

# The lists of PyTorch 2.11, in ATen/autocast_mode.h.
_IN_16_BITS = """
    _convolution addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc
    conv_transpose1d conv_transpose2d.input conv_transpose3d.input convolution einsum gru_cell
    linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell
    scaled_dot_product_attention
"""
_IN_FLOAT32 = """
    _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d acos asin binary_cross_entropy_with_logits
    cdist cosh cosine_embedding_loss cosine_similarity dist erfinv exp expm1 frobenius_norm.dim
    group_norm hinge_embedding_loss huber_loss kl_div l1_loss layer_norm log log10 log1p log2
    logsumexp margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss
    native_layer_norm nll_loss nll_loss2d norm.Scalar norm.ScalarOpt_dim nuclear_norm
    nuclear_norm.dim pdist poisson_nll_loss pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor
    reciprocal renorm rsqrt sinh smooth_l1_loss soft_margin_loss softplus tan
    triplet_margin_loss upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d
    upsample_nearest2d upsample_nearest3d upsample_trilinear3d
"""
_INTO_FLOAT32 = """
    cumprod cumsum linalg_matrix_norm linalg_matrix_norm.str_ord linalg_vector_norm log_softmax.int
    prod prod.dim_int softmax.int sum sum.dim_IntList
"""
_IN_THE_WIDEST = """
    addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot
"""
_RULES = {
    name: rule
    for rule in (_IN_16_BITS, _IN_FLOAT32, _INTO_FLOAT32, _IN_THE_WIDEST)
    for name in rule.split()
}
_OFF = "torch.autocast: it is off, as one for CUDA is if it is made before the block without a GPU"


class _Thread(threading.local):
    # For each kind of device whose autocast is on, while the rules are in force.
    dtypes: dict[str, torch.dtype] | None = None
    open: OpenBlocks | None = None


_thread = _Thread()


def _is_eligible(x: Any) -> bool:
    if not isinstance(x, Tensor) or not x.is_floating_point() or x.dtype == torch.float64:
        return False
    return x.device.type in (_thread.dtypes or ())


def _converted(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, (list, tuple)):
        return [_converted(each, dtype) for each in value]
    return value.to(dtype) if _is_eligible(value) else value


def arguments(
    operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """What a GPU's autocast passes on to the operator."""
    rule = _RULES.get(operator.__name__.removesuffix(".default"))
    tensors = [*filter(_is_eligible, hooks.tree_leaves((args, kwargs)))]
    if rule is None or not tensors or _thread.dtypes is None or kwargs.get("out") is not None:
        return args, kwargs
    if rule is _INTO_FLOAT32:
        is_set = any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values()))
        return args, kwargs if is_set else kwargs | {"dtype": torch.float32}
    is_wide = rule is _IN_FLOAT32 or (
        rule is _IN_THE_WIDEST and any(x.dtype == torch.float32 for x in tensors)
    )
    dtype = torch.float32 if is_wide else _thread.dtypes[tensors[0].device.type]
    return _converted(args, dtype), {name: _converted(x, dtype) for name, x in kwargs.items()}


@contextlib.contextmanager
def _casting(dtypes: dict[str, torch.dtype] | None) -> Iterator[None]:
    outer = _thread.dtypes
    try:
        _thread.dtypes = dtypes
        with hooks.own_autocast(dtypes is not None):
            yield
    finally:
        _thread.dtypes = outer


def _kernel(operator: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    converted, options = arguments(operator, args, kwargs)
    with paused():
        return operator(*converted, **options)


@functools.cache
def _libraries() -> object:
    """The kernels last as long as this."""
    return hooks.register_own_autocast(_RULES, _kernel)


def in_force() -> contextlib.AbstractContextManager[None]:
    """Exchanges PyTorch's autocast, which is on, for the GPU's rules."""
    _libraries()
    devices = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
    return _casting({device: torch.get_autocast_dtype(device) for device in devices})


def paused() -> contextlib.AbstractContextManager[None]:
    return _casting(None)


def resumed() -> contextlib.AbstractContextManager[None]:
    """For the parts of an operator, since a dispatch mode runs without any autocast."""
    return contextlib.nullcontext() if _thread.dtypes is None else _casting(_thread.dtypes)


def _on_the_cpu(make: Callable[..., None]) -> Callable[..., None]:
    def init(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if device_type == "cuda" and _thread.open is not None:
            device_type, dtype = "cpu", dtype or torch.get_autocast_dtype("cuda")
        make(self, device_type, dtype, *args, **kwargs)

    return functools.wraps(make)(init)


def _reporting(enter: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def reporting(self: Any) -> Any:
        if self.device == "cuda" and _thread.open is not None:
            _thread.open.note_varying(_OFF)
        return enter(self)

    return functools.wraps(enter)(reporting)


_STOCK_METHODS = {name: getattr(torch.autocast, name) for name in ("__init__", "__enter__")}
_OWN_METHODS = {
    "__init__": _on_the_cpu(_STOCK_METHODS["__init__"]),
    "__enter__": _reporting(_STOCK_METHODS["__enter__"]),
}
_lock = threading.Lock()
_served: set[OpenBlocks] = set()


def _serve(open_blocks: OpenBlocks, is_served: bool) -> None:
    with _lock:
        _thread.open = open_blocks if is_served else None
        (_served.add if is_served else _served.discard)(open_blocks)
        for name, method in (_OWN_METHODS if _served else _STOCK_METHODS).items():
            setattr(torch.autocast, name, method)


@contextlib.contextmanager
def standing_in_for_cuda(open_blocks: OpenBlocks) -> Iterator[None]:
    """Without a GPU, PyTorch turns `autocast("cuda")` off and has no hook for that. So while a
    block is open, its constructor is wrapped, and gives this thread an autocast for the CPU."""
    if torch.cuda.is_available():
        yield
        return
    torch.autocast_increment_nesting()
    # PyTorch keeps no trace of whether an autocast that is off was meant to be on.
    if torch.autocast_decrement_nesting() > 0 and not hooks.is_autocasting():
        open_blocks.note_varying(_OFF)
    try:
        _serve(open_blocks, True)
        yield
    finally:
        _serve(open_blocks, False)
