#pragma once

// SiLU from 16 bits to 16 bits. There are only 65,536 inputs, so tools/fit_silu_16_bit.cpp could
// search for constants with which a short formula rounds every one in its range as the definition
// does. The tests try them all.

#include <cstdint>

#include "lastbit/math.hpp"
#include "simd/logistic/estimate.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

template <DType kType>
class Silu16 {
 public:
  explicit Silu16(Math math) : math_(math), c_(math == Math::cuda_fast ? kFast : kOthers) {}

  /// Calls use(i, silu) for the blocks at each `i` from `begin` to `end`.
  template <class Use>
  HWY_INLINE void for_each_block(const uint16_t* x, int64_t begin, int64_t end,
                                 const Use& use) const {
    for (int64_t i = begin; i < end; i += block()) {
      // A loop with a call in it would build its constants anew for every block.
      for (; i < end && in_range(hn::LoadU(du16, x + i)); i += block()) use(i, by_formula(x + i));
      if (HWY_LIKELY(i == end)) return;
      HWY_ALIGN uint16_t exact[kMaxBlock];
      exact_logistic<kType, true>(math_, x + i, exact);
      use(i, hn::Load(du16, exact));
    }
  }

 private:
  HWY_INLINE VU16 by_formula(const uint16_t* x) const {
    VF a;
    VF b;
    load_pair<kType>(x, a, b);
    if constexpr (kType == DType::f16) return pack<kType, true>(estimate(a), estimate(b));
    const VU under_half = hn::Set(du, 0x7FFF);  // The few ties all round towards zero.
    return top_halves(hn::Add(hn::BitCast(du, estimate(a)), under_half),
                      hn::Add(hn::BitCast(du, estimate(b)), under_half));
  }

  /// The f16 polynomial of 2^r, without its constant term of 1.
  struct Coefficients {
    float first, second, third, fourth, fifth;
  };
  static constexpr Coefficients kFast{0x1.62E46p-1F, 0x1.EBFB5Ep-3F, 0x1.C6B80Ep-5F, 0x1.3CE55p-7F,
                                      0x1.590E9Ap-10F};
  static constexpr Coefficients kOthers{0x1.62E43p-1F, 0x1.EBFE02p-3F, 0x1.C681DCp-5F,
                                        0x1.3B5DF4p-7F, 0x1.85D48p-10F};

  /// Up to 80 in size and, in bf16, zero or at least 2^-125.
  static HWY_INLINE bool in_range(VU16 packed) {
    const auto size = hn::BitCast(di16, hn::And(packed, hn::Set(du16, 0x7FFF)));
    const auto large = hn::Gt(size, hn::Set(di16, kType == DType::f16 ? 0x5500 : 0x42A0));
    if constexpr (kType == DType::f16) return hn::AllFalse(di16, large);
    const auto zero_last = hn::Add(size, hn::Set(di16, 0x7FFF));
    return hn::AllFalse(di16, hn::Or(large, hn::Lt(zero_last, hn::Set(di16, -0x8000 + 0xFF))));
  }

  /// exp(-x) is scale * 2^r, with r in [-1/2, 1/2].
  HWY_INLINE VF estimate(VF x) const {
    const VF minus_log2e = splat(-kLog2e);
    const VF shift = splat(kRoundingShift + 127.0F);
    const VF shifted = hn::MulAdd(x, minus_log2e, shift);
    const VF r = hn::MulAdd(x, minus_log2e, hn::Sub(shift, shifted));
    const VF scale = as_float(hn::ShiftLeft<23>(bits_of(shifted)));
    if constexpr (kType == DType::f16) {
      VF p = hn::MulAdd(splat(c_.fifth), r, splat(c_.fourth));
      p = hn::MulAdd(hn::MulAdd(p, r, splat(c_.third)), r, splat(c_.second));
      p = hn::MulAdd(hn::MulAdd(p, r, splat(c_.first)), r, splat(1.0F));
      return hn::Div(x, hn::MulAdd(p, scale, splat(1.0F)));
    }
    // 2^r as (even + odd) / (even - odd), whose division merges with SiLU's.
    const VF even = hn::MulAdd(r, r, splat(0x1.906C86p4F));
    const VF slope = splat(0x1.158BB8p3F);
    const VF below = hn::NegMulAdd(r, slope, even);
    return hn::Div(hn::Mul(x, below), hn::MulAdd(hn::MulAdd(r, slope, even), scale, below));
  }

  Math math_;
  Coefficients c_;
};

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
