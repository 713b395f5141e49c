#pragma once

// The steps before and after the interpolator in the GPU's exponential, for kernels that fuse them
// with their own.

#include <cstdint>

#include "simd/math/functions.hpp"
#include "simd/math/interpolator.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// x with 23 fraction bits, negated as the hardware does, from `scaled` = x * 2^23.
HWY_INLINE VI ex2_key(VF scaled) {
  const VI fixed = truncated(scaled);
  const auto whole = hn::Eq(hn::ShiftLeft<9>(fixed), hn::Zero(di));
  return hn::Add(fixed, hn::IfThenZeroElse(whole, hn::BroadcastSignBit(fixed)));
}
HWY_INLINE VI ex2_key(VF x, float lowest) {
  return ex2_key(hn::Mul(clamp(x, lowest, 128.0F), splat(0x1p23F)));
}

/// Not flushed: below 2^-126 the bits are meaningless.
HWY_INLINE VI ex2_bits(VI key, VI mantissa) {
  return hn::Add(hn::And(key, hn::Set(di, -(1 << 23))), hn::Add(mantissa, hn::Set(di, 126 << 23)));
}

/// The key of exp_fast(sign * x) where only 1 + exp is wanted, which hides a tiny exponential.
HWY_INLINE VI logistic_key(VF x, float sign) {
  const VF scaled = hn::Mul(x, splat(sign * from_bits(kLog2eBits) * 0x1p23F));
  return ex2_key(clamp(scaled, -64.0F * 0x1p23F, 128.0F * 0x1p23F));
}
HWY_INLINE VF one_plus_ex2(VI key, VI mantissa) {
  return hn::Add(as_float(ex2_bits(key, mantissa)), splat(1.0F));
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
