#pragma once

// exp, log, sin and cos as CUDA's math library computes them.

#include <cstdint>

#include "math/ieee.hpp"
#include "math/sfu.hpp"

namespace lastbit::detail {

/// The bits of the coefficients, the highest first.
template <uint32_t... kBits>
struct Polynomial {};

template <uint32_t kFirst, uint32_t... kOthers>
LASTBIT_HOST_DEVICE float horner(float t, Polynomial<kFirst, kOthers...> /*coefficients*/) {
  float p = from_bits(kFirst);
  ((p = fma(p, t, from_bits(kOthers))), ...);
  return p;
}

using LogSeries = Polynomial<0xBE055027, 0x3E1039F6, 0xBDF8CDCC, 0x3E0F2955, 0xBE2AD8B9, 0x3E4CED0B,
                             0xBE7FFF22, 0x3EAAAA78, 0xBF000000>;
using CosSeries = Polynomial<0x37CBAC00, 0xBAB607ED, 0x3D2AAABB, 0xBEFFFFFF, 0x3F800000>;
using SinSeries = Polynomial<0xB94D4153, 0x3C0885E4, 0xBE2AAAA8>;

inline constexpr uint32_t kLog2eBits = 0x3FB8AA3B;

LASTBIT_HOST_DEVICE float exp_precise(float x) {
#ifdef __CUDA_ARCH__
  const float position = __saturatef(fma(x, from_bits(0x3BBB989D), 0.5F));
  const float shifted = __fmaf_rd(position, 252.0F, kRoundingShift + 1.0F);
  const float minus_exponent = (kRoundingShift + 127.0F) - shifted;
  const float scale = from_bits(to_bits(shifted) << 23);
#else
  const float unclamped = fma(x, from_bits(0x3BBB989D), 0.5F);
  const float position = unclamped > 0 ? (unclamped < 1 ? unclamped : 1.0F) : 0.0F;
  // floor(252 * position), exactly: any position that reaches 1/252 is a multiple of 2^-31.
  const auto fixed = static_cast<uint32_t>(position * 0x1p31F);
  const int32_t exponent = static_cast<int32_t>((uint64_t{fixed} * 252) >> 31) - 126;
  const auto minus_exponent = static_cast<float>(-exponent);
  const float scale = power_of_two(exponent);
#endif
  const float rest = fma(x, from_bits(0x32A57060), fma(x, from_bits(kLog2eBits), minus_exponent));
  return ex2_ftz(rest) * scale;
}

/// The logarithm of x / 2^scaling, for a positive normal x.
LASTBIT_HOST_DEVICE float log_of_normal(float x, int32_t scaling = 0) {
  const uint32_t bits = to_bits(x);
  const int32_t exponent = static_cast<int32_t>(bits - 0x3F2AAAAB) >> 23;
  const float m = from_bits(bits - (static_cast<uint32_t>(exponent) << 23)) - 1.0F;
  const float p = horner(m, LogSeries());
  return fma(static_cast<float>(exponent - scaling), from_bits(0x3F317218), fma(m * p, m, m));
}

LASTBIT_HOST_DEVICE float log_precise(float x) {
  const bool subnormal = x < kSmallestNormal;
  const float result = log_of_normal(subnormal ? x * 0x1p23F : x, subnormal ? 23 : 0);
  if (x > 0) return x < infinity() ? result : x;
  return x == 0 ? -infinity() : not_a_number();
}

/// x = quadrant * pi/2 + remainder. Only the quadrant's low two bits count.
struct ReducedAngle {
  uint32_t quadrant;
  float remainder;
};

inline constexpr float kLargeAngle = 105615.0F;

/// Payne and Hanek's reduction, for finite |x| >= kLargeAngle.
LASTBIT_HOST_DEVICE ReducedAngle reduce_large_angle(float x) {
  constexpr uint32_t kTwoOverPi[6] = {0x3C439041, 0xDB629599, 0xF534DDC0,
                                      0xFC2757D1, 0x4E441529, 0xA2F9836E};
  const uint64_t mantissa = (to_bits(x) & kFractionMask) | (kFractionMask + 1);
  // The product has 192 + 150 - (biased exponent) fraction bits; all but 62 of them are dropped.
  const uint32_t dropped = 280 - ((to_bits(x) >> 23) & 255);
  uint64_t kept = 0;
  uint64_t carry = 0;
  for (uint32_t word = 0; word < 7; ++word) {
    if (word < 6) carry += mantissa * kTwoOverPi[word];
    const uint64_t digit = carry & 0xFFFFFFFF;
    const auto shift = static_cast<int32_t>(32 * word - dropped);
    if (shift > -32 && shift < 64) kept |= shift < 0 ? digit >> -shift : digit << shift;
    carry >>= 32;
  }
  uint64_t fraction = kept << 2;
  const bool upper_half = (fraction >> 63) != 0;
  const uint32_t quadrant = static_cast<uint32_t>(kept >> 62) + (upper_half ? 1 : 0);
  if (upper_half) fraction = ~fraction;
  const auto size = static_cast<float>(static_cast<double>(fraction) * 0x1.921FB54442D19p-64);
  return {x < 0 ? 0 - quadrant : quadrant, upper_half != (x < 0) ? -size : size};
}

LASTBIT_HOST_DEVICE ReducedAngle reduce_angle(float x) {
  if (magnitude(x) < kLargeAngle) {
    const float shifted = x * from_bits(0x3F22F983) + kRoundingShift;
    const float q = shifted - kRoundingShift;
    const float coarse = fma(q, from_bits(0xB3A22168), fma(q, from_bits(0xBFC90FDA), x));
    return {to_bits(shifted), fma(q, from_bits(0xA7C234C5), coarse)};
  }
  return magnitude(x) < infinity() ? reduce_large_angle(x) : ReducedAngle{0, not_a_number()};
}

LASTBIT_HOST_DEVICE float sin_of(ReducedAngle angle) {
  const float r = angle.remainder;
  const float s = r * r;
  const float y = (angle.quadrant & 1) != 0 ? horner(s, CosSeries())
                                            : fma(horner(s, SinSeries()), fma(s, r, 0.0F), r);
  return (angle.quadrant & 2) != 0 ? 0.0F - y : y;
}

LASTBIT_HOST_DEVICE float cos_of(ReducedAngle angle) {
  return sin_of({angle.quadrant + 1, angle.remainder});
}

LASTBIT_HOST_DEVICE float sin_precise(float x) { return sin_of(reduce_angle(x)); }
LASTBIT_HOST_DEVICE float cos_precise(float x) { return cos_of(reduce_angle(x)); }

}  // namespace lastbit::detail
