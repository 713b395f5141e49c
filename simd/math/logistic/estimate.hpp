#pragma once

// Sigmoid and SiLU that are rounded to 16 bits at once. An estimate within a few float32 units of
// the definition rounds as the definition does, unless it lies next to a rounding boundary; only
// the pairs that have such a lane pay for the GPU's tables.

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "lastbit/math.hpp"
#include "simd/math/functions.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// For |x| below `limit`, n / estimate_denominator(x) is less than `margin` units in the last place
/// from the flavour's sigmoid(x) (n = 1), and from its silu(x) and x * sigmoid(x) (n = x).
/// Over all such floats the greatest distance is 5 for cuda_fast and 20 for the others.
struct Tolerance {
  float limit;
  uint32_t margin;

  /// The estimate rounds x * log2(e) as cuda_fast does. The others do not, so they drift from it.
  explicit Tolerance(Math math)
      : limit(math == Math::cuda_fast ? 80.0F : 22.0F), margin(math == Math::cuda_fast ? 6 : 22) {}

  /// For an estimate that is then multiplied. The product rounds once more, and bf16's margin
  /// counts units, which it can halve in size.
  Tolerance of_product(DType dtype) const {
    Tolerance wider = *this;
    wider.margin = (dtype == DType::bf16 ? 2 : 1) * margin + 2;
    return wider;
  }
};

/// About 1 + exp(-x), for |x| below 80.
HWY_INLINE VF estimate_denominator(VF x) {
  const VF power = hn::Mul(x, splat(-kLog2e));
  const VF shifted = hn::Add(power, splat(kRoundingShift + 127.0F));
  const VF r = hn::Sub(power, hn::Sub(shifted, splat(kRoundingShift + 127.0F)));
  // The minimax polynomial of 2^r on [-1/2, 1/2], with a relative error of 9.2e-8.
  VF p = hn::MulAdd(splat(0x1.5BBA14p-10F), r, splat(0x1.3CEA88p-7F));
  p = hn::MulAdd(p, r, splat(0x1.C6B752p-5F));
  p = hn::MulAdd(p, r, splat(0x1.EBF9BCp-3F));
  p = hn::MulAdd(p, r, splat(0x1.62E42Ap-1F));
  p = hn::MulAdd(p, r, splat(1.0F));
  return hn::MulAdd(p, as_float(hn::ShiftLeft<23>(bits_of(shifted))), splat(1.0F));
}

/// Below this every flavour's sigmoid is +0. Above the limit it is 1.
inline constexpr float kSigmoidVanishes = -89.0F;

/// The lanes where either input is neither within the estimate's range nor saturated, as all ones.
HWY_INLINE VU16 unsaturated_beyond(const Tolerance& tolerance, VF a, VF b) {
  const auto is_beyond = [&](VF x) HWY_ATTR {
    const auto in_gap =
        hn::And(hn::Lt(x, splat(-tolerance.limit)), hn::Ge(x, splat(kSigmoidVanishes)));
    return hn::Or(in_gap, hn::Not(hn::IsFinite(x)));
  };
  return hn::BitCast(du16, hn::VecFromMask(df, hn::Or(is_beyond(a), is_beyond(b))));
}

/// The lanes of a 16-bit pair that are too large for the estimate, or NaN, as all ones.
template <DType kType>
HWY_INLINE VU16 beyond_limit(const Tolerance& tolerance, VU16 packed) {
  static_assert(k16BitFloats.has(kType));  // The limits are normal and exact in both.
  const uint32_t bits = to_bits(tolerance.limit);
  const auto limit =
      static_cast<int16_t>(kType == DType::bf16 ? bits >> 16 : (bits >> 13) - (112 << 10));
  const auto size = hn::BitCast(di16, hn::And(packed, hn::Set(du16, 0x7FFF)));
  return hn::BitCast(du16, hn::VecFromMask(di16, hn::Gt(size, hn::Set(di16, limit))));
}

/// Rounds a pair of estimates. A 32-bit lane of `doubts` is not zero if either of its two elements
/// might round otherwise.
template <DType kType>
HWY_INLINE VU16 round_estimates(const Tolerance& tolerance, VF a, VF b, VU16& doubts) {
  if constexpr (kType == DType::bf16) {
    // Away from ties, rounding half up is rounding to nearest even.
    const VU offset = hn::Set(du, 0x8000 + tolerance.margin);
    const VU even = hn::Add(hn::BitCast(du, a), offset);
    const VU odd = hn::Add(hn::BitCast(du, b), offset);
    const VU16 low = hn::Min(hn::BitCast(du16, even), hn::BitCast(du16, odd));
    // Nonzero where a low half is within twice the margin; the top halves are compared with 0.
    doubts = hn::SaturatedSub(hn::BitCast(du16, hn::Set(du, 2 * tolerance.margin)), low);
    return top_halves(even, odd);
  } else {
    const float spread = static_cast<float>(tolerance.margin) * 0x1p-23F;
    const auto scaled = [&](float factor) HWY_ATTR {
      return pack<kType, true>(hn::Mul(a, splat(factor)), hn::Mul(b, splat(factor)));
    };
    const VU16 packed = scaled(1.0F + spread);
    doubts = hn::Xor(packed, scaled(1.0F - spread));
    return packed;
  }
}

/// As round_estimates, for estimates that a residual is added to first. Sums and roundings never
/// fall as their operand rises, so it is enough that both ends of the estimate's interval agree.
/// `x_a` and `x_b` are the estimates' numerators.
template <DType kType>
HWY_INLINE VU16 round_sums(const Tolerance& tolerance, VF a, VF b, VF x_a, VF x_b,
                           const uint16_t* residual, VU16& doubts) {
  VF residual_a, residual_b;
  load_pair<kType>(residual, residual_a, residual_b);
  const VF spread = splat(0x1p-23F * static_cast<float>(tolerance.margin));
  // The second term covers subnormal estimates, which the first leaves where they are. That of a
  // zero is exact.
  const auto reach = [&](VF estimate, VF x) HWY_ATTR {
    return hn::MulAdd(hn::Abs(estimate), spread,
                      hn::IfThenZeroElse(hn::Eq(x, hn::Zero(df)), splat(kSmallestNormal)));
  };
  const VF reach_a = reach(a, x_a);
  const VF reach_b = reach(b, x_b);
  const VU16 high = pack<kType>(hn::Add(hn::Add(a, reach_a), residual_a),
                                hn::Add(hn::Add(b, reach_b), residual_b));
  doubts = hn::Xor(high, pack<kType>(hn::Add(hn::Sub(a, reach_a), residual_a),
                                     hn::Add(hn::Sub(b, reach_b), residual_b)));
  return high;
}

/// Rounds a pair of estimates into `packed`. False if a lane might round otherwise, or if `doubts`,
/// from `beyond_limit`, has a lane set.
template <DType kType>
HWY_INLINE bool try_pack(const Tolerance& tolerance, VF a, VF b, VU16 doubts, VU16& packed) {
  VU16 near_ties;
  packed = round_estimates<kType>(tolerance, a, b, near_ties);
  return hn::AllTrue(du16, hn::Eq(hn::Or(doubts, near_ties), hn::Zero(du16)));
}

/// A bit for each pair of elements in a tile, which is cleared if the pair is in doubt. Doubts are
/// too common to branch on them as they arise.
class Certainties {
 public:
  /// For the pair at `i`. The pairs come in order.
  HWY_INLINE void set(int64_t i, VU16 doubts) {
    const auto at = static_cast<uint64_t>(i) / static_cast<uint64_t>(elements_per_byte());
    hn::StoreMaskBits(du, hn::Eq(hn::BitCast(du, doubts), hn::Zero(du)), bytes_ + at);
  }

  /// Calls body(i) for the first element of each pair in doubt among `count` elements.
  template <class Body>
  HWY_INLINE void for_each_doubt(int64_t count, const Body& body) {
    const int64_t size = count / elements_per_byte();
    std::memset(bytes_ + size, 0xFF, sizeof(uint64_t));
    uint16_t places[sizeof bytes_ / sizeof(uint64_t)];
    int found = 0;
    for (int64_t at = 0; at < size; at += 8) {
      places[found] = static_cast<uint16_t>(at);
      found += doubts_at(at) != 0 ? 1 : 0;
    }
    for (int k = 0; k < found; ++k) {
      for (uint64_t bits = doubts_at(places[k]); bits != 0; bits &= bits - 1) {
        const int64_t bit = __builtin_ctzll(bits);
        body((places[k] + bit / 8) * elements_per_byte() + 2 * (bit % 8));
      }
    }
  }

 private:
  static HWY_INLINE int64_t elements_per_byte() { return std::min<int64_t>(pair_lanes(), 16); }
  HWY_INLINE uint64_t doubts_at(int64_t at) const {
    uint64_t word = 0;
    std::memcpy(&word, bytes_ + at, sizeof word);
    return lanes() == 4 ? ~word & 0x0F0F0F0F0F0F0F0F : ~word;
  }

  uint8_t bytes_[kTileArea / 8 + 2 * sizeof(uint64_t)];
};

/// silu or sigmoid of up to kMathTile 16-bit values, by the definition.
template <DType kType, bool kSilu>
HWY_NOINLINE void exact_logistic(Math math, const uint16_t* x, uint16_t* y,
                                 int64_t count = pair_lanes()) {
  HWY_ALIGN float values[kMathTile];
  VF a;
  VF b;
  HWY_ASSUME(count > 0);
  for (int64_t i = 0; i < count; i += pair_lanes()) {
    load_pair<kType>(x + i, a, b);
    store_pair<DType::f32, true>(a, b, values + i);
  }
  (kSilu ? silu : sigmoid)(math, values, values, count);
  for (int64_t i = 0; i < count; i += pair_lanes()) {
    load_pair<DType::f32>(values + i, a, b);
    store_pair<kType>(a, b, y + i);
  }
}

/// sigmoid of a 16-bit pair, rounded to its dtype, unless the estimate is in doubt.
template <DType kType>
HWY_INLINE bool try_sigmoid(const Tolerance& tolerance, const uint16_t* x, VU16& packed) {
  VF a;
  VF b;
  load_pair<kType>(x, a, b);
  a = hn::Div(splat(1.0F), estimate_denominator(a));
  b = hn::Div(splat(1.0F), estimate_denominator(b));
  return try_pack<kType>(tolerance, a, b, beyond_limit<kType>(tolerance, hn::LoadU(du16, x)),
                         packed);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
