#pragma once

// The convolution's sums z. Counts of elements are whole pairs, and z is a dense tile
// in the lane order of the input's pairs.

#include <cstdint>

#include "simd/ops/causal_conv1d/layouts.hpp"
#include "simd/ops/causal_conv1d/pipeline.hpp"

namespace lastbit::detail::simd {

/// Both orders of accumulation in one form: z = start; z = fma(u, weight, z) for each tap;
/// z += end. Each pointer is to a row of channels.
struct Filter {
  const float* weights;
  int64_t tap_step;
  int64_t taps;
  const float* start;
  const float* end;

  /// Whether it has kernels that keep its weights in registers.
  bool is_short() const { return taps >= 2 && taps <= 4; }
  /// The same from a later channel on.
  Filter operator+(int64_t channels) const {
    return {weights + channels, tap_step, taps, start + channels, end + channels};
  }
};

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// A short filter down the rows of `u`, whose step is 1 and which begins with the history. Unless
/// it is float32, `rows` is a multiple of kRowGroup. The lookahead takes a step for each pair of a
/// group.
void sum_rows(const Filter& filter, const Grid& u, float* z, int64_t rows, int64_t columns,
              Lookahead& lookahead);
/// One row of any filter, from a row of inputs for each tap. `flush` is for the order bias_first.
void sum_taps(const Filter& filter, const float* const* inputs, bool flush, float* z,
              int64_t columns);
/// The filter's first channel along dense tokens, which begin with the history.
void sum_line(const Filter& filter, const void* u, DType dtype, bool flush, float* z,
              int64_t tokens);

/// Whether an element is so small that bias_first might have to flush. Where no input, weight or
/// bias is, each sum is a multiple of 2^-124, so neither it nor half of it is subnormal.
bool has_tiny(const Grid& values, int64_t rows, int64_t columns);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
