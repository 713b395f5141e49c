#pragma once

// The orders in which sums are taken, each with the one function that chooses it. The references
// follow any values. A backend that is written for particular ones asserts them.

#include <cstdint>

#include "dtype_dispatch.hpp"

namespace lastbit::detail {

/// One step of a dot product on a tensor core: see math/tensor_core.hpp.
struct TensorCore {
  int terms;           // The products that it adds at once.
  int kept_bits;       // Each is cut off this many bits below `top`, their largest exponent.
  int least_top;       // A floor under `top`.
  int least_exponent;  // The exponent that a subnormal operand counts as having.
  uint32_t read_bits;  // Of an operand that has been widened to float32.
};
inline constexpr int kMostTensorCoreTerms = 16;
inline constexpr uint32_t kTf32Bits = 0xFFFFE000;

/// That of NVIDIA's Hopper GPUs, where float32 operands are tf32.
constexpr TensorCore tensor_core_of(DType operands) {
  switch (operands) {
    case DType::f32:
      return {8, 25, -133, -126, kTf32Bits};
    case DType::f16:
    case DType::bf16:
      return {16, 25, -133, info_of(operands).least_exponent(), ~0U};
    case DType::i32:
    case DType::i64:
    case DType::u8:
    case DType::boolean:
      break;
  }
  refused_dtype();
}

/// A row's sum. Its elements are dealt out to lanes, and the lanes' sums are halved. Lanes and
/// groups, here and below, are powers of two.
struct SumOrder {
  int lanes;
  int group;  // A lane takes this many neighbours at a time, each into an accumulator of its own,
  int64_t
      long_row;  // but only from this width on. A shorter row is dealt out one element at a time.
};
inline constexpr int kMostSumLanes = 32;

constexpr SumOrder row_sum_order(DType summed) {
  return {.lanes = 32, .group = 16 / static_cast<int>(size_of(summed)), .long_row = 128};
}
constexpr SumOrder softmax_order() { return {.lanes = 32, .group = 1, .long_row = INT64_MAX}; }

/// A norm's statistics. Each run of lanes is halved, and then the runs are.
struct NormOrder {
  int lanes;
  int group;  // A lane takes this many neighbours at a time, one after the other.
  int run;
};

constexpr NormOrder norm_order() { return {.lanes = 128, .group = 4, .run = 32}; }

}  // namespace lastbit::detail
