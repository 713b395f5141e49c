#pragma once

// SiLU from 16 bits to 16 bits. There are only 65,536 inputs, so a search could find constants with
// which a short formula rounds every one in its range as the definition does: a random walk in the
// last places of the minimax constants, which kept each step that missed no more inputs. In bf16
// the same constants serve the sigmoid. The tests try them all.

#include <cstdint>

#include "lastbit/math.hpp"
#include "simd/math/logistic/estimate.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

template <DType kType, bool kSilu = true>
class Logistic16 {
  static_assert(kType == DType::bf16 || (kSilu && kType == DType::f16));

 public:
  explicit Logistic16(Math math) : math_(math), c_(math == Math::cuda_fast ? kFast : kOthers) {}

  /// Calls use(i, result) for the pairs at each `i` from `begin` to `end`.
  template <class Use>
  HWY_INLINE void for_each_pair(const uint16_t* x, int64_t begin, int64_t end, const Use& use) {
    const auto at = [&](int64_t i) HWY_ATTR { return hn::LoadU(du16, x + i); };
    int64_t i = begin;
    // A loop with a call in it would build its constants anew for every pair.
    for (; i < end && within<kLimit>(at(i)); i += pair_lanes()) {
      VF a, b;
      load_pair<kType>(x + i, a, b);
      use(i, by_formula(a, b));
    }
    if (HWY_LIKELY(i == end)) return;
    // Where one value is large more will be, too many to branch on.
    if (!has_tail_) find_tail();
    for (; i < end; i += pair_lanes()) {
      for (; i < end && within<kLargestFinite>(at(i)); i += pair_lanes()) {
        // Large inputs become zeros, lest they overflow into slow subnormals.
        const auto large = hn::RebindMask(du16, hn::Gt(size_of_each(at(i)), hn::Set(di16, kLimit)));
        VF a, b;
        unpack<kType>(hn::IfThenZeroElse(large, at(i)), a, b);
        use(i, saturated(at(i), by_formula(a, b)));
      }
      if (i == end) return;
      HWY_ALIGN uint16_t exact[kMaxPairLanes];
      exact_logistic<kType, kSilu>(math_, x + i, exact);
      use(i, hn::Load(du16, exact));
    }
  }

 private:
  static constexpr int16_t kLimit = kType == DType::f16 ? 0x5500 : 0x42A0;  // 80.
  static constexpr int16_t kLargestFinite = kType == DType::f16 ? 0x7BFF : 0x7F7F;
  /// The values below -80 that have results of their own. All further ones share the last's, a
  /// zero.
  static constexpr int16_t kTail = 24;

  HWY_NOINLINE void find_tail() {
    for (int i = 0; i < kMaxPairLanes; ++i)
      tail_[i] = static_cast<uint16_t>(0x8000 + kLimit + 1 + i);
    exact_logistic<kType, kSilu>(math_, tail_, tail_, kMaxPairLanes);
    has_tail_ = true;
  }

  static HWY_INLINE auto size_of_each(VU16 packed) {
    return hn::BitCast(di16, hn::And(packed, hn::Set(du16, 0x7FFF)));
  }

  /// `usual` within the formula's range, x itself or 1 above it, and the tail below.
  HWY_INLINE VU16 saturated(VU16 x, VU16 usual) const {
    const auto beyond =
        hn::Min(hn::Sub(size_of_each(x), hn::Set(di16, kLimit + 1)), hn::Set(di16, kTail - 1));
    const auto below = [&](int16_t bound) HWY_ATTR {
      return hn::RebindMask(du16, hn::Lt(beyond, hn::Set(di16, bound)));
    };
    const VU16 bytes = hn::MulAdd(hn::And(hn::BitCast(du16, beyond), hn::Set(du16, 7)),
                                  hn::Set(du16, 0x0202), hn::Set(du16, 0x0100));
    const auto entry = [&](int first) HWY_ATTR {
      return hn::TableLookupBytes(hn::LoadDup128(du16, tail_ + first), bytes);
    };
    const VU16 tail =
        hn::IfThenElse(below(8), entry(0), hn::IfThenElse(below(16), entry(8), entry(16)));
    const auto negative = hn::RebindMask(du16, hn::Lt(hn::BitCast(di16, x), hn::Zero(di16)));
    return hn::IfThenElse(below(0), usual,
                          hn::IfThenElse(negative, tail, kSilu ? x : hn::Set(du16, 0x3F80)));
  }

  HWY_INLINE VU16 by_formula(VF a, VF b) const {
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

  /// Up to `kLargest` in size and, for a bf16 SiLU, zero or at least 2^-125.
  template <int16_t kLargest>
  static HWY_INLINE bool within(VU16 packed) {
    const auto size = size_of_each(packed);
    const auto large = hn::Gt(size, hn::Set(di16, kLargest));
    if constexpr (kType == DType::f16 || !kSilu) return hn::AllFalse(di16, large);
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
    return hn::Div(kSilu ? hn::Mul(x, below) : below,
                   hn::MulAdd(hn::MulAdd(r, slope, even), scale, below));
  }

  Math math_;
  Coefficients c_;
  bool has_tail_ = false;
  HWY_ALIGN uint16_t tail_[kMaxPairLanes];
};

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
