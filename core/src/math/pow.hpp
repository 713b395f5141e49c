#pragma once

// x^y as CUDA's math library computes it: 2^(y * log2(x)), with the logarithm in two floats.

#include <cstdint>

#include "math/special.hpp"

namespace lastbit::detail {

using AtanhSeries = Polynomial<0x3A2C32E4, 0x3B52E7DB, 0x3C93BB73, 0x3DF6384F>;
using Exp2Series =
    Polynomial<0x391FCB8E, 0x3AAF85ED, 0x3C1D9856, 0x3D6357BB, 0x3E75FDEC, kLn2Bits, 0x3F800000>;
inline constexpr uint32_t kLog2eRestBits = 0x32A55E34;
/// Beyond it 2^x is zero or infinite.
inline constexpr float kMostOctaves = 152;

/// For a positive, finite x.
LASTBIT_HOST_DEVICE float pow_of_positive(float x, float y) {
  const Octave octave = octave_of(x);
  const float log2e = from_bits(kLog2eBits);
  // log(m) = 2 atanh(u / 2), with u = 2 (m - 1) / (m + 1).
  const float below = octave.mantissa - 1.0F;
  const float reciprocal = rcp_ftz(octave.mantissa + 1.0F);
  const float u = (below + below) * reciprocal;
  const float gap = below - u;
  const float u_rest = reciprocal * fma(-u, below, gap + gap);
  const float square = u * u;
  const float series = horner(square, AtanhSeries()) * square;
  const float head = fma(u, log2e, octave.exponent);
  float tail = fma(u_rest, log2e, fma(u, log2e, octave.exponent - head));
  tail = fma(series, u, fma(series * 3.0F, u_rest, fma(u, from_bits(kLog2eRestBits), tail)));
  const float logarithm = head + tail;
  const float logarithm_rest = tail - (logarithm - head);

  const float product = logarithm * y;
  if (!(magnitude(product) <= kMostOctaves)) return product < 0 ? 0.0F : infinity();
  const float whole = nearest_integer(product);
  const float fraction = fma(logarithm_rest, y, fma(logarithm, y, -product)) + (product - whole);
  // 2^whole may not be a float. The first product is exact.
  const auto exponent = static_cast<int32_t>(whole);
  return (horner(fraction, Exp2Series()) * power_of_two(exponent >> 1)) *
         power_of_two(exponent - (exponent >> 1));
}

LASTBIT_HOST_DEVICE float pow_precise(float x, float y) {
  if (x == 1 || y == 0) return 1.0F;
  if (is_nan(x) || is_nan(y)) return not_a_number();
  const bool large = magnitude(y) >= 0x1p24F;  // And so even.
  const int32_t whole = large ? 0 : static_cast<int32_t>(y);
  const bool integer = large || static_cast<float>(whole) == y;
  const float size = magnitude(x);
  float result = 1.0F;
  if (size == 0 || size == infinity()) {
    result = (size == 0) == (y < 0) ? infinity() : 0.0F;
  } else if (x < 0 && !integer) {
    return not_a_number();
  } else if (size != 1) {
    result = pow_of_positive(size, y);
  }
  return integer && (whole & 1) != 0 ? with_sign_of(x, result) : result;
}

}  // namespace lastbit::detail
