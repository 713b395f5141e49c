#pragma once

// The project's own exponential: IEEE operations only, so it is fast wherever there is an FMA.

#include <cstdint>

#include "math/ieee.hpp"

namespace lastbit::detail {

/// Beyond these the result is zero or infinite anyway.
inline constexpr float kExpLowest = -104.0F;
inline constexpr float kExpHighest = 89.0F;
inline constexpr float kLog2e = 0x1.715476p0F;
inline constexpr float kLn2High = 0x1.62E43p-1F;
inline constexpr float kLn2Low = -0x1.05C61p-29F;
/// exp(r) = 1 + r + c2 r^2 + ... + c6 r^6, with the least maximum relative error on |r| <= 0.3466
/// (Lawson's iteration). Each was rounded to float32 in turn, and the later ones fitted again.
inline constexpr uint32_t kExpC2 = 0x3EFFFFFE;
inline constexpr uint32_t kExpC3 = 0x3E2AAA49;
inline constexpr uint32_t kExpC4 = 0x3D2AAC55;
inline constexpr uint32_t kExpC5 = 0x3C091CB6;
inline constexpr uint32_t kExpC6 = 0x3AB52918;

/// Up to this size of its argument, the exponential's power of two is a normal float.
inline constexpr float kExpModerate = 86.0F;

/// exp(x) / 2^exponent.
LASTBIT_HOST_DEVICE float exp_portable_mantissa(float x, int32_t& exponent) {
  const float shifted = fma(x, kLog2e, kRoundingShift);
  exponent = static_cast<int32_t>(to_bits(shifted) - to_bits(kRoundingShift));
  const float n = shifted - kRoundingShift;
  const float r = fma(n, -kLn2Low, fma(n, -kLn2High, x));
  float p = fma(from_bits(kExpC6), r, from_bits(kExpC5));
  p = fma(p, r, from_bits(kExpC4));
  p = fma(p, r, from_bits(kExpC3));
  p = fma(p, r, from_bits(kExpC2));
  p = fma(p, r, 1.0F);
  return fma(p, r, 1.0F);
}

LASTBIT_HOST_DEVICE float exp_portable(float x) {
  if (is_nan(x)) return not_a_number();
  int32_t exponent = 0;
  const float p = exp_portable_mantissa(
      x < kExpLowest ? kExpLowest : (x > kExpHighest ? kExpHighest : x), exponent);
  // 2^n may not be a float. The first product is exact, so a subnormal is rounded only once.
  return (p * power_of_two(exponent >> 1)) * power_of_two(exponent - (exponent >> 1));
}

/// The same bits in fewer steps, for an x no larger than kExpModerate in size.
LASTBIT_HOST_DEVICE float exp_portable_of_moderate(float x) {
  int32_t exponent = 0;
  const float p = exp_portable_mantissa(x, exponent);
  return from_bits(to_bits(p) + (static_cast<uint32_t>(exponent) << 23));
}

}  // namespace lastbit::detail
