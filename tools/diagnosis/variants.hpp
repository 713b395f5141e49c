#pragma once

// The known ways in which a kernel departs from the specification. Only the models here compute
// them; the library's kernels know nothing of them.

#include <cstdint>

namespace lastbit::cases {

enum class Fault : uint8_t {
  math_cuda_fast,
  math_cuda_precise,
  math_portable,
  math_rounded,
  silu_as_product,
  silu_as_quotient,
  ieee_rsqrt,
  bias_first,
  bias_last,
  order_bias_first,
  order_bias_last,
  dropped_bias,
  dropped_rounding,
  dropped_input_rounding,
  dropped_table_rounding,
  dropped_product_rounding,
  rounded_parameters,
  rounded_before_activation,
  rounded_before_residual,
  contracted_fma,
  contracted_fma_sin,
  contracted_fma_first,
  contracted_fma_second,
  unfused_fma,
  unfused_rotation,
  truncated_store,
  ties_away_store,
  truncated_intermediates,
  flushed_subnormals,
  flushed_subnormal_inputs,
  flushed_subnormal_outputs,
  accumulate_16bit,
  accumulate_16bit_products,
  accumulate_16bit_state,
  sequential_sum,
  ignored_state,
  stale_state,
  ignored_boundaries,
  count,
};

/// A set of faults, one bit each.
using Faults = uint64_t;
constexpr Faults bit_of(Fault fault) { return Faults{1} << static_cast<int>(fault); }

/// The fault itself, and those that are alternatives to it.
Faults rivals_of(Fault fault);

}  // namespace lastbit::cases
