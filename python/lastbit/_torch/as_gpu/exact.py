"""The operators that PyTorch may compute itself, by the name of their family.

Each only moves or compares values, or IEEE 754 or integer arithmetic fixes its result. The
watchers below and in `updates` deal with the arguments for which that is not so.
"""

from typing import Any

import torch
from torch import Tensor

from lastbit._torch.as_gpu.operands import is_integral
from lastbit._torch.as_gpu.table import Note, Unknown, family_of, watches
from lastbit._torch.hooks import OpOverload, schema_of

_MAKING = """
    empty empty_like empty_permuted empty_strided eye fill full full_like lift_fresh_copy new_empty
    new_empty_strided new_full new_ones new_zeros ones ones_like scalar_tensor tril_indices
    triu_indices zero zeros zeros_like _efficientzerotensor
"""
_MOVING = """
    _unsafe_view _reshape_copy _unsafe_index _pin_memory _local_scalar_dense _assert_async
    _assert_scalar _assert_tensor_metadata _functional_assert_async
    _has_compatible_shallow_copy_type alias_copy as_strided as_strided_copy as_strided_scatter
    block_diag cat channel_shuffle clone constant_pad_nd detach diag_embed diagonal_copy
    diagonal_scatter embedding expand_copy flip gather im2col index index_fill
    index_select is_pinned is_same_size is_set_to masked_fill masked_scatter masked_select
    narrow_copy permute_copy pixel_shuffle pixel_unshuffle record_stream reflection_pad1d
    reflection_pad2d reflection_pad3d repeat repeat_interleave replication_pad1d replication_pad2d
    replication_pad3d resize resize_as roll rot90 select_copy select_scatter set slice_copy
    slice_scatter split_with_sizes_copy squeeze squeeze_copy stack t t_copy take transpose
    transpose_copy tril triu unbind_copy unfold_copy unsafe_split unsafe_split_with_sizes unsqueeze
    unsqueeze_copy view_copy where
"""
_COMPARING = """
    adaptive_max_pool2d adaptive_max_pool3d all any argmax argmin bucketize count_nonzero eq equal
    ge gt isin isinf isnan isneginf isposinf le logical_and logical_not logical_or logical_xor lt
    max_pool2d_with_indices max_pool3d_with_indices ne nonzero nonzero_static searchsorted
"""
_UPDATING = """
    _index_put_impl _unsafe_index_put index_add index_copy index_put put scatter scatter_add
"""
_ROUNDING_NOTHING = "abs ceil copysign floor nan_to_num neg sign signbit trunc"
_DRAWING = """
    bernoulli cauchy exponential geometric log_normal multinomial native_dropout normal poisson rand
    rand_like randint randint_like randn randn_like random randperm uniform
"""
_EXACT = frozenset(
    " ".join((_MAKING, _MOVING, _COMPARING, _UPDATING, _ROUNDING_NOTHING, _DRAWING)).split()
)

EXACT_ON_INTEGERS = frozenset(
    """
    __ilshift__ __irshift__ __lshift__ __rshift__ _unique _unique2 bincount bitwise_and
    bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor cummax cummin cumprod
    floor_divide fmod gcd lcm prod remainder sgn trace unique_consecutive unique_dim
    """.split()
)
# Even on integers, the index that these return among equal values is the device's choice.
UNSPECIFIED_TIES = frozenset(("kthvalue", "median", "mode", "nanmedian"))
# lastbit's own operations whose originals have no fixed order of summation, or are no GPU's.
WITHOUT_GPU_ORDER = (
    *("causal_conv1d_backward", "gated_delta_rule", "mamba3_siso", "selective_scan"),
    *("expert_matmul", "quantized_matmul"),
)


def may_lack_gpu_order(operator: OpOverload) -> bool:
    has_orders = any(parameter.name == "order" for parameter in schema_of(operator).arguments)
    return has_orders or family_of(operator).startswith(WITHOUT_GPU_ORDER)


def watch_own_operation(operator: OpOverload, note: Note, *args: Any, **kwargs: Any) -> None:
    parameters = schema_of(operator).arguments
    named = {p.name: p.default_value for p in parameters} | kwargs
    named |= {p.name: value for p, value in zip(parameters, args, strict=False)}
    family, order = family_of(operator), named.get("order")
    is_portable = order == "portable" or (order is None and family.startswith("attention"))
    if is_portable or family.startswith(WITHOUT_GPU_ORDER):
        note("an order of lastbit's own")


def is_exact(operator: OpOverload) -> bool:
    if operator.namespace == "lastbit":
        return not family_of(operator).endswith("_vjp")  # That one runs PyTorch's formulas.
    if operator.namespace in ("prim", "profiler"):
        return True
    return operator.namespace == "aten" and (operator.is_view or family_of(operator) in _EXACT)


@watches(_DRAWING)
def draw(operator: OpOverload, note: Note, *args: Any, **kwargs: Any) -> None:
    note.varies("random numbers, which each device draws in its own way")


@watches("abs")
def magnitude(operator: OpOverload, note: Note, x: Tensor, **kwargs: Any) -> None:
    if x.is_complex():
        raise Unknown(f"in {x.dtype}")


@watches("copysign signbit")
def sign_reading(operator: OpOverload, note: Note, *args: Any, **kwargs: Any) -> None:
    if isinstance(args[-1], Tensor) and args[-1].isnan().any():
        note.varies("the sign of a NaN, which depends on the device")


@watches("as_strided_scatter diagonal_scatter select_scatter slice_scatter")
def embedded_copy(
    operator: OpOverload, note: Note, x: Tensor, source: Tensor, *args: Any, **kwargs: Any
) -> None:
    if source.dtype != x.dtype and (is_integral(x.dtype) or source.dtype == torch.float64):
        note.varies("a source in another dtype")
    if family_of(operator) == "as_strided_scatter":
        note.varies("a window whose elements may overlap")
