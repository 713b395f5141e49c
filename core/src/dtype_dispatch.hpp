#pragma once

// Code that tells dtypes apart must stop the build when the table gains a row. A switch lists every
// dtype and has no `default`, a template asserts what it was written for, and the rest asserts
// `is_every_dtype`.

#include "lastbit/tensor.hpp"
#include "math/ieee.hpp"

namespace lastbit::detail {

inline constexpr DTypeSet k16BitFloats{DType::f16, DType::bf16};

constexpr bool is_every_dtype(DTypeSet considered) { return considered == kAllDTypes; }

/// Follows a switch, for the dtypes that no description lets through to it.
[[noreturn]] LASTBIT_HOST_DEVICE void refused_dtype() {
#ifdef __CUDA_ARCH__
  __builtin_unreachable();  // A trap would put a branch around every load.
#else
  __builtin_trap();
#endif
}

}  // namespace lastbit::detail
