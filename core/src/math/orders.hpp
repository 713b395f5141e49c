#pragma once

// The orders in which sums are taken, each with the one function that chooses it. The references
// follow any values. A backend that is written for particular ones asserts them.

#include <cstdint>

#include "dtype_dispatch.hpp"
#include "lastbit/choices.hpp"

namespace lastbit::detail {

/// One step of a dot product on a tensor core: see math/tensor_core.hpp.
struct TensorCore {
  int terms;           // The products that it adds at once.
  int kept_bits;       // Each is cut off this many bits below `top`, their largest exponent.
  int least_top;       // A floor under `top`.
  int least_exponent;  // The exponent that a subnormal operand counts as having.
  uint32_t read_bits;  // Of an operand that has been widened to float32.
  int digits = 24;     // The significant bits of the step's result.
  int least_exponent_of_b = least_exponent;  // The two 8-bit formats may be mixed.
  /// Whether each kInterleavedTerms are sorted into two steps: first those with k mod 4 < 2.
  bool interleaves = false;
  /// Whether those two steps start from +0, and the old sum is then added as IEEE does.
  bool adds_sum_last = false;
};
inline constexpr int kMostTensorCoreTerms = 32;
inline constexpr int kInterleavedTerms = 32;
inline constexpr uint32_t kTf32Bits = 0xFFFFE000;

/// The operands that a card's tensor core takes. float32 stands for tf32.
constexpr DTypeSet tensor_core_dtypes(Card card) {
  if (card == Card::v100) return {DType::f16};
  return card == Card::a100 ? kUsualFloats : kAnyFloats;
}

/// For operands `a` and `b` that the card takes. With `widen`, 8-bit ones become f16 first.
constexpr TensorCore tensor_core_of(DType a, DType b, Card card, bool widen = false) {
  const bool is_ampere = card == Card::a100 || card == Card::l40s;  // Ada is alike in 16 bits.
  TensorCore core{is_ampere ? 8 : 16, is_ampere ? 24 : 25, is_ampere ? -132 : -133, -126, ~0U};
  if (card == Card::v100) core.terms = 4, core.kept_bits = 23;
  switch (a) {
    case DType::f32:
      core.terms /= 2;
      core.read_bits = kTf32Bits;
      return core;
    case DType::bf16:
      return core;
    case DType::e4m3:
    case DType::e5m2:
      if (!widen && card != Card::b200) {
        return {is_ampere ? 16 : 32,         13,  core.least_top,
                info_of(a).least_exponent(), ~0U, 14,
                info_of(b).least_exponent()};
      }
      core.interleaves = true;
      core.adds_sum_last = card == Card::b200;
      [[fallthrough]];
    case DType::f16:
      core.least_exponent = core.least_exponent_of_b = info_of(DType::f16).least_exponent();
      return core;
    case DType::i32:
    case DType::i64:
    case DType::u8:
    case DType::boolean:
      break;
  }
  refused_dtype();
}
constexpr TensorCore tensor_core_of(DType operands, Card card = Card::h100) {
  return tensor_core_of(operands, operands, card);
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
