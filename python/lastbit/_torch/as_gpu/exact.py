"""The operators that need no replacement, by the name of their family."""

import functools

from torch._ops import OpOverload

from lastbit._torch.as_gpu.table import family_of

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
    diagonal_scatter embedding expand_copy flip gather im2col index index_copy index_fill
    index_select is_pinned is_same_size is_set_to masked_fill masked_scatter masked_select
    narrow_copy permute_copy pixel_shuffle pixel_unshuffle record_stream reflection_pad1d
    reflection_pad2d reflection_pad3d repeat repeat_interleave replication_pad1d replication_pad2d
    replication_pad3d resize resize_as roll rot90 select_copy select_scatter set slice_copy
    slice_scatter split_with_sizes_copy squeeze squeeze_copy stack t t_copy take transpose
    transpose_copy tril triu unbind_copy unfold_copy unsafe_split unsafe_split_with_sizes unsqueeze
    unsqueeze_copy view_copy where
"""
# Comparisons, and arithmetic that IEEE 754 defines to the bit.
_DEFINED = """
    abs all any argmax argmin bucketize ceil copysign count_nonzero eq equal floor ge gt isin isinf
    isnan isneginf isposinf le logical_and logical_not logical_or logical_xor lt nan_to_num ne neg
    nonzero nonzero_static searchsorted sign signbit trunc
"""
# Exempt: every device has a generator of its own.
_RANDOM = """
    bernoulli cauchy exponential geometric log_normal multinomial native_dropout normal poisson rand
    rand_like randint randint_like randn randn_like random randperm uniform
"""
_EXACT = frozenset((_MAKING + _MOVING + _DEFINED + _RANDOM).split())

# Even on integers, the index that these return among equal values is the device's choice.
UNSPECIFIED_TIES = frozenset(("kthvalue", "median", "mode", "nanmedian"))


@functools.cache
def is_exact(operator: OpOverload) -> bool:
    if operator.namespace == "lastbit":
        return not family_of(operator).endswith("_vjp")  # That one runs PyTorch's formulas.
    if operator.namespace in ("prim", "profiler"):
        return True
    return operator.namespace == "aten" and (operator.is_view or family_of(operator) in _EXACT)
