#pragma once

// tanh, erf, log1p, expm1 and log2 as CUDA's math library computes them, and PyTorch's activations
// that are made of those.

#include <cstdint>

#include "math/precise.hpp"

namespace lastbit::detail {

using TanhSeries = Polynomial<0x3C80F082, 0xBD563CAE, 0x3E085941, 0xBEAAA9ED, 0>;
using ErfSeries =
    Polynomial<0x38B1E96A, 0xBA574D20, 0x3BAAD5EA, 0xBCDC1BE7, 0x3DE718AF, 0xBEC093AC, 0x3E0375D3>;
using ErfTailSeries =
    Polynomial<0x38EB4C3A, 0xBAAE005B, 0x3C09919F, 0xBD24D99A, 0x3E235519, 0x3F69B4F9, 0x3F210A14>;
using Log1pSeries = Polynomial<0xBD39BF78, 0x3DD80012, 0xBE0778E0, 0x3E146475, 0xBE2A68DD,
                               0x3E4CAF9E, 0xBE800042, 0x3EAAAAE6, 0xBF000000>;
using Expm1Series = Polynomial<0x3AB5EBE6, 0x3C095663, 0x3D2AABE3, 0x3E2AA9F6, 0x3EFFFFFE>;
using Log2Series = Polynomial<0x3DC6B27F, 0xBE2C7F30, 0x3E2FCF2A, 0xBE374E43, 0x3E520BF4,
                              0xBE763C8B, 0x3E93BF99, 0xBEB8AA49, 0x3EF6384A, 0xBF38AA3B>;

inline constexpr uint32_t kLn2Bits = 0x3F317218;
inline constexpr uint32_t kRootHalfBits = 0x3F3504F3;
/// Beyond it softplus returns its argument.
inline constexpr float kSoftplusThreshold = 20;

LASTBIT_HOST_DEVICE float tanh_precise(float x) {
  const float size = magnitude(x);
  if (size < from_bits(0x3F19999A)) return fma(horner(x * x, TanhSeries()), x, x);
  if (size >= from_bits(0x41102CB4)) return with_sign_of(x, 1.0F);
  return with_sign_of(x, fma(rcp_ftz(ex2_ftz(size * from_bits(0x4038AA3B)) + 1.0F), -2.0F, 1.0F));
}

LASTBIT_HOST_DEVICE float erf_precise(float x) {
  const float size = magnitude(x);
  if (size < from_bits(0x3F8060FE)) return fma(horner(x * x, ErfSeries()), x, x);
  return with_sign_of(x, 1.0F - ex2_ftz(fma(horner(size, ErfTailSeries()), -size, -size)));
}

LASTBIT_HOST_DEVICE float log1p_precise(float x) {
  if (x == 0 || x == infinity()) return x;
  if (!(x > -1)) return x == -1 ? -infinity() : not_a_number();
  const float sum = 1.0F + x;
  const bool rounded_up = x < 1 ? sum - 1.0F > x : sum - x > 1.0F;
  const uint32_t truncated_sum = to_bits(sum) - (rounded_up ? 1 : 0);
  const int32_t exponent = static_cast<int32_t>(truncated_sum - 0x3F400000) >> 23;
  const uint32_t scaling = static_cast<uint32_t>(exponent) << 23;
  const float m =
      fma(0.25F, from_bits(0x40800000 - scaling), -1.0F) + from_bits(to_bits(x) - scaling);
  const float p = horner(m, Log1pSeries());
  return fma(static_cast<float>(exponent), from_bits(kLn2Bits), fma(m * p, m, m));
}

LASTBIT_HOST_DEVICE float expm1_precise(float x) {
  if (x == 0 || is_nan(x)) return x;
  const float octaves =
      magnitude(x) < from_bits(0x3ED1EB85) ? 0.0F : nearest_integer(x * from_bits(kLog2eBits));
  if (octaves > 128) return infinity();
  if (octaves < -25) return -1.0F;
  const float r = fma(-octaves, from_bits(0x35BFBE8E), fma(-octaves, from_bits(0x3F317200), x));
  const bool halved = octaves == 128;  // 2^128 is no float.
  const float scale = power_of_two(static_cast<int32_t>(octaves) - (halved ? 1 : 0));
  const float result = fma(fma(r * horner(r, Expm1Series()), r, r), scale, scale - 1.0F);
  return halved ? result + result : result;
}

/// x = mantissa * 2^exponent, with a mantissa from sqrt(1/2) to sqrt(2).
struct Octave {
  float mantissa;
  float exponent;
};

/// For a positive, finite x.
LASTBIT_HOST_DEVICE Octave octave_of(float x) {
  const bool subnormal = x < kSmallestNormal;
  const uint32_t bits = to_bits(subnormal ? x * 0x1p23F : x);
  const int32_t exponent = static_cast<int32_t>(bits - kRootHalfBits) >> 23;
  return {from_bits(bits - (static_cast<uint32_t>(exponent) << 23)),
          static_cast<float>(exponent - (subnormal ? 23 : 0))};
}

LASTBIT_HOST_DEVICE float log2_precise(float x) {
  if (!(x > 0)) return x == 0 ? -infinity() : not_a_number();
  if (x == infinity()) return x;
  const Octave octave = octave_of(x);
  const float m = octave.mantissa - 1.0F;
  return octave.exponent + fma(m, from_bits(kLog2eBits), m * (m * horner(m, Log2Series())));
}

LASTBIT_HOST_DEVICE float softplus_precise(float x) {
  return x > kSoftplusThreshold ? x : log1p_precise(exp_precise(x));
}

LASTBIT_HOST_DEVICE float gelu_precise(float x) {
  return (x * 0.5F) * (1.0F + erf_precise(x * from_bits(kRootHalfBits)));
}

LASTBIT_HOST_DEVICE float gelu_tanh_precise(float x) {
  const float cubic = fma(from_bits(0x3D372713), (x * x) * x, x);
  return (x * 0.5F) * (1.0F + tanh_precise(from_bits(0x3F4C422A) * cubic));
}

}  // namespace lastbit::detail
