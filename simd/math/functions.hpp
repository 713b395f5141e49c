#pragma once

// The functions of core/src/math on vectors, with the same bits. Those made of IEEE operations are
// inline. Those that need the GPU's tables work on arrays, in several short passes that keep the
// processor's pipes full; functions.cpp has them.

#include <cstdint>

#include "lastbit/math.hpp"
#include "math/portable.hpp"
#include "math/special.hpp"
#include "simd/memory/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// y[i] = f(x[i]) for `count` elements, a multiple of pair_lanes(). `y` may be `x`. A NaN result
/// may have any payload. Calls of 64 to 256 elements leave time for memory to work in the
/// background.
void apply(Function function, const float* x, float* y, int64_t count);
void div_full(const float* a, const float* b, float* y, int64_t count);
void exp(Math math, const float* x, float* y, int64_t count);
/// Anything for a NaN.
void one_plus_exp(Math math, const float* x, float* y, int64_t count);
void sigmoid(Math math, const float* x, float* y, int64_t count);
void silu(Math math, const float* x, float* y, int64_t count);
void softplus(Math math, const float* x, float* y, int64_t count);
void activate(GateFunction function, Math math, const float* x, float* y, int64_t count);
/// rcp_ftz(1 + ex2_ftz(-x * log2(e))): the sigmoid of the convolution's bias_first order.
void sigmoid_ftz(const float* x, float* y, int64_t count);
void sincos(const float* x, float* sin, float* cos, int64_t count);
/// `apply` for the functions of core/src/math/special.hpp.
void apply_special(Function function, const float* x, float* y, int64_t count);

/// Those functions work through an array in tiles of this many elements.
inline constexpr int64_t kMathTile = 256;

template <class Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  for (int64_t i = 0; i < count; i += pair_lanes()) {
    body(i);
    body(i + lanes());
  }
}

template <class Map>
HWY_INLINE void map(const float* x, float* y, int64_t count, const Map& function) {
  for_each_vector(
      count, [&](int64_t i) HWY_ATTR { hn::StoreU(function(hn::LoadU(df, x + i)), df, y + i); });
}

template <uint32_t kFirst, uint32_t... kOthers>
HWY_INLINE VF horner(VF t, Polynomial<kFirst, kOthers...> /*coefficients*/) {
  VF p = splat_bits(kFirst);
  ((p = hn::MulAdd(p, t, splat_bits(kOthers))), ...);
  return p;
}

/// What a NaN becomes depends on the target, so callers bring NaNs back another way.
HWY_INLINE VF clamp(VF x, float lowest, float highest) {
  return hn::Min(hn::Max(x, splat(lowest)), splat(highest));
}
HWY_INLINE VF keep_nan(VF x, VF result) { return hn::IfThenElse(hn::IsNaN(x), x, result); }

/// As the scalar `limited`.
HWY_INLINE VF limited(VF x, VF lowest, VF highest) {
  return hn::IfThenElse(hn::Lt(x, lowest), lowest, hn::IfThenElse(hn::Gt(x, highest), highest, x));
}

HWY_INLINE VF flush_subnormal(VF x) {
  const auto tiny = hn::Lt(hn::Abs(x), splat(kSmallestNormal));
  return hn::IfThenElse(tiny, hn::And(x, splat_bits(kSignBit)), x);
}

/// As the scalar `fma_ftz`, for operands that are not subnormal.
HWY_INLINE VF fma_ftz(VF a, VF b, VF c) {
  const VF result = hn::MulAdd(a, b, c);
  const VF doubled = hn::MulAdd(hn::Add(a, a), b, hn::Add(c, c));
  const auto tiny = hn::Lt(hn::Abs(doubled), splat(2 * kSmallestNormal));
  return hn::IfThenElse(tiny, hn::And(result, splat_bits(kSignBit)), result);
}

/// (1 << kDoublings) * exp(kSign * x) / 2^n, where n + 126 is in the low bits of `shifted`. The
/// sign and the factor are folded into the constants, which changes no rounding.
template <int kSign, int kDoublings>
HWY_INLINE VF exp_portable_mantissa(VF x, VF& shifted) {
  const auto constant = [](float value, int power) HWY_ATTR {
    return splat(value * static_cast<float>((power % 2 == 0 ? 1 : kSign) * (1 << kDoublings)));
  };
  const VF shift = splat(kRoundingShift + 126.0F);
  shifted = hn::MulAdd(x, splat(kSign * kLog2e), shift);
  const VF n = hn::Sub(shifted, shift);
  const VF r = hn::MulAdd(n, splat(-kSign * kLn2Low), hn::MulAdd(n, splat(-kSign * kLn2High), x));
  VF p = hn::MulAdd(constant(from_bits(kExpC6), 6), r, constant(from_bits(kExpC5), 5));
  p = hn::MulAdd(p, r, constant(from_bits(kExpC4), 4));
  p = hn::MulAdd(p, r, constant(from_bits(kExpC3), 3));
  p = hn::MulAdd(p, r, constant(from_bits(kExpC2), 2));
  p = hn::MulAdd(p, r, constant(1.0F, 1));
  return hn::MulAdd(p, r, constant(1.0F, 0));
}

/// For exponents from -126 to 127.
HWY_INLINE VF power_of_two(VI exponent) {
  return as_float(hn::ShiftLeft<23>(hn::Add(exponent, hn::Set(di, 127))));
}

/// For exponents from -252 to 254 and an x near 1. A subnormal result is rounded only once.
HWY_INLINE VF times_power_of_two(VF x, VI exponent) {
  const VI half = hn::ShiftRight<1>(exponent);
  return hn::Mul(hn::Mul(x, power_of_two(half)), power_of_two(hn::Sub(exponent, half)));
}

HWY_INLINE VF exp_portable(VF x) {
  VF shifted;
  const VF p = exp_portable_mantissa<1, 0>(clamp(x, kExpLowest, kExpHighest), shifted);
  const VI exponent = hn::Sub(bits_of(shifted), bits_of(splat(kRoundingShift + 126.0F)));
  return keep_nan(x, times_power_of_two(p, exponent));
}

/// For an x no larger than kExpModerate in size.
HWY_INLINE VF exp_portable_of_moderate(VF x) {
  VF shifted;
  const VF twice = exp_portable_mantissa<1, 1>(x, shifted);
  return hn::Mul(twice, as_float(hn::ShiftLeft<23>(bits_of(shifted))));
}

/// 1 + exp_portable(kSign * x), or anything for a NaN. The sum hides a tiny exponential, so 2^(n -
/// 1) is always a normal float, and the scaling is exact inside the sum.
template <int kSign = 1>
HWY_INLINE VF one_plus_exp_portable(VF x) {
  VF shifted;
  const VF twice = exp_portable_mantissa<kSign, 1>(
      clamp(x, kSign > 0 ? -64.0F : -kExpHighest, kSign > 0 ? kExpHighest : 64.0F), shifted);
  return hn::MulAdd(twice, as_float(hn::ShiftLeft<23>(bits_of(shifted))), splat(1.0F));
}

/// Anything for a NaN, which does no harm in x * sigmoid(x).
HWY_INLINE VF sigmoid_portable_of_number(VF x) {
  return hn::Div(splat(1.0F), one_plus_exp_portable<-1>(x));
}
HWY_INLINE VF silu_portable(VF x) { return hn::Div(x, one_plus_exp_portable<-1>(x)); }

/// log_precise of a positive, normal, finite x, plus `octaves` * log(2).
HWY_INLINE VF log_of_normal(VF x, VI octaves) {
  const VI exponent = hn::ShiftRight<23>(hn::Sub(bits_of(x), hn::Set(di, 0x3F2AAAAB)));
  const VF m = hn::Sub(as_float(hn::Sub(bits_of(x), hn::ShiftLeft<23>(exponent))), splat(1.0F));
  const VF p = horner(m, LogSeries());
  return hn::MulAdd(hn::ConvertTo(df, hn::Add(exponent, octaves)), splat_bits(0x3F317218),
                    hn::MulAdd(hn::Mul(m, p), m, m));
}

/// A logarithm's `result` where x is positive and finite, and its special values elsewhere.
HWY_INLINE VF logarithm_of(VF x, VF result) {
  const VF outside = hn::IfThenElse(hn::Eq(x, hn::Zero(df)), splat_bits(kSignBit | kInfinityBits),
                                    splat_bits(kNan32));
  return hn::IfThenElse(hn::Gt(x, hn::Zero(df)),
                        hn::IfThenElse(hn::Lt(x, splat_bits(kInfinityBits)), result, x), outside);
}

/// As the scalar `octave_of`. Returns the mantissa.
HWY_INLINE VF octave_of(VF x, VF& exponent) {
  const auto subnormal = hn::Lt(x, splat(kSmallestNormal));
  const VI bits = bits_of(hn::IfThenElse(subnormal, hn::Mul(x, splat(0x1p23F)), x));
  const VI octaves = hn::ShiftRight<23>(hn::Sub(bits, hn::Set(di, kRootHalfBits)));
  exponent = hn::Sub(hn::ConvertTo(df, octaves), hn::IfThenElseZero(subnormal, splat(23.0F)));
  return as_float(hn::Sub(bits, hn::ShiftLeft<23>(octaves)));
}

HWY_INLINE VF log_precise(VF x) {
  const auto subnormal = hn::Lt(x, splat(kSmallestNormal));
  const VF result =
      log_of_normal(hn::IfThenElse(subnormal, hn::Mul(x, splat(0x1p23F)), x),
                    hn::IfThenElseZero(hn::RebindMask(di, subnormal), hn::Set(di, -23)));
  return logarithm_of(x, result);
}

/// Lane i is the sum of vector i of the lanes() in `vectors`, folded in halves as dot32 folds its
/// accumulators. It overwrites them.
HWY_INLINE VF fold_each(float* vectors) {
  // A step folds vectors i and i + distance at once, each into every other `distance` lanes.
  const auto step = [&](int64_t distance, const auto& fold) HWY_ATTR {
    for (int64_t i = 0; distance < lanes() && i < distance; ++i) {
      float* first = vectors + i * lanes();
      hn::Store(fold(hn::Load(df, first), hn::Load(df, first + distance * lanes())), df, first);
    }
  };
  step(8, [](VF a, VF b) HWY_ATTR {
    return hn::Add(hn::ConcatLowerLower(df, b, a), hn::ConcatUpperUpper(df, b, a));
  });
  step(4, [](VF a, VF b) HWY_ATTR {
    return hn::Add(hn::OddEvenBlocks(b, a), hn::SwapAdjacentBlocks(hn::OddEvenBlocks(a, b)));
  });
  step(2, [](VF a, VF b) HWY_ATTR {
    const hn::Repartition<uint64_t, DF> d64;
    return hn::Add(
        hn::BitCast(df, hn::InterleaveLower(d64, hn::BitCast(d64, a), hn::BitCast(d64, b))),
        hn::BitCast(df, hn::InterleaveUpper(d64, hn::BitCast(d64, a), hn::BitCast(d64, b))));
  });
  step(1, [](VF a, VF b)
              HWY_ATTR { return hn::Add(hn::OddEven(b, a), hn::Reverse2(df, hn::OddEven(a, b))); });
  return hn::Load(df, vectors);
}

/// dot32's accumulators, folded down to one vector for `fold_each` to finish. `term(i, sum)` adds
/// the products of elements i to i + lanes() to `sum`; `count` is a multiple of 32.
template <class Term>
HWY_INLINE VF dot32_lanes(int64_t count, const Term& term) {
  // One pass for each two or four vectors of accumulators, of which 4-lane targets have eight.
  const auto fold = [&](int64_t first, int64_t distance) HWY_ATTR {
    VF sum0 = hn::Zero(df);
    VF sum1 = sum0;
    VF sum2 = sum0;
    VF sum3 = sum0;
    for (int64_t i = first; i < count; i += 32) {
      sum0 = term(i, sum0);
      sum2 = term(i + 16, sum2);
      if (distance == 16) continue;
      sum1 = term(i + 8, sum1);
      sum3 = term(i + 24, sum3);
    }
    return distance == 16 ? hn::Add(sum0, sum2) : hn::Add(hn::Add(sum0, sum2), hn::Add(sum1, sum3));
  };
  return lanes() == 4 ? hn::Add(fold(0, 8), fold(4, 8)) : fold(0, lanes());
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
