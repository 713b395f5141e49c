#pragma once

// From the convolution's sums to its outputs.

#include <cstdint>

#include "lastbit/causal_conv1d.hpp"
#include "simd/vectors.hpp"

namespace lastbit::detail::simd {

/// Dense elements of x's dtype, for sums in the lane order of its pairs.
struct OutputRun {
  const float* z;
  const void* residual;  // Or null.
  void* y;
  int64_t count;  // A multiple of the block.
  bool stream;
  uintptr_t upcoming;  // The address of as many elements to prefetch.
};

struct Epilogue {
  DType dtype;
  Activation activation;
  Order order;
  Math math;
  bool tiny;  // Whether `has_tiny` found anything among the sums' operands.
};

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Applies the activation, adds the residual, rounds and stores.
void finish(const Epilogue& epilogue, const OutputRun& run);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
