#pragma once

// The IEEE operations that everything else is written in, for the host and for CUDA.

#include <bit>
#include <cfloat>
#include <cstdint>

#include "lastbit/convert.hpp"

#ifdef __CUDACC__
#define LASTBIT_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define LASTBIT_HOST_DEVICE inline
#endif

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "lastbit's own sources must be compiled with -fno-fast-math -ffp-contract=off"
#endif
static_assert(FLT_EVAL_METHOD == 0, "float must not be evaluated in a wider format, as x87 does");

namespace lastbit::detail {

LASTBIT_HOST_DEVICE uint32_t to_bits(float value) {
#ifdef __CUDA_ARCH__
  return __float_as_uint(value);
#else
  return std::bit_cast<uint32_t>(value);
#endif
}

LASTBIT_HOST_DEVICE float from_bits(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __uint_as_float(bits);
#else
  return std::bit_cast<float>(bits);
#endif
}

inline constexpr uint32_t kSignBit = 0x80000000;
inline constexpr uint32_t kInfinityBits = 0x7F800000;
inline constexpr uint32_t kFractionMask = 0x007FFFFF;
inline constexpr float kSmallestNormal = 0x1p-126F;
/// Adding it rounds a small float to an integer, which is then in the sum's low bits.
inline constexpr float kRoundingShift = 0x1.8p23F;

LASTBIT_HOST_DEVICE float not_a_number() { return from_bits(kNan32); }
LASTBIT_HOST_DEVICE float infinity() { return from_bits(kInfinityBits); }
#ifdef __CUDA_ARCH__
LASTBIT_HOST_DEVICE bool is_nan(float x) { return x != x; }
LASTBIT_HOST_DEVICE float magnitude(float x) { return fabsf(x); }
#else
LASTBIT_HOST_DEVICE bool is_nan(float x) { return __builtin_isnan(x) != 0; }
LASTBIT_HOST_DEVICE float magnitude(float x) { return __builtin_fabsf(x); }
#endif
LASTBIT_HOST_DEVICE float with_sign_of(float x, float positive) {
  return from_bits(to_bits(positive) | (to_bits(x) & kSignBit));
}
/// Rounds to an integer, ties to even, where |x| < 2^22. A zero result is +0.
LASTBIT_HOST_DEVICE float nearest_integer(float x) { return (x + kRoundingShift) - kRoundingShift; }
/// For exponents from -126 to 127.
LASTBIT_HOST_DEVICE float power_of_two(int32_t exponent) {
  return from_bits(static_cast<uint32_t>(exponent + 127) << 23);
}
/// A subnormal becomes a zero of its sign.
LASTBIT_HOST_DEVICE float flush_subnormal(float x) {
#ifdef __CUDA_ARCH__
  float flushed;
  asm("mul.rn.ftz.f32 %0, %1, 0f3F800000;" : "=f"(flushed) : "f"(x));
  return flushed;
#else
  return magnitude(x) < kSmallestNormal ? with_sign_of(x, 0.0F) : x;
#endif
}

LASTBIT_HOST_DEVICE float sqrt(float x) {
#ifdef __CUDA_ARCH__
  return __fsqrt_rn(x);
#else
  return __builtin_sqrtf(x);
#endif
}

/// a * b + c with one rounding, from doubles: some C libraries' fmaf rounds twice.
inline float fma_from_doubles(float a, float b, float c) {
  const double product = static_cast<double>(a) * static_cast<double>(b);  // Exact.
  const auto addend = static_cast<double>(c);
  const double sum = product + addend;
  auto bits = std::bit_cast<uint64_t>(sum);
  // The second rounding can go wrong only from a tie between floats, whose low 28 bits are zero.
  if ((bits & 0x0FFFFFFF) == 0) {
    const double added = sum - product;
    const double error = (product - (sum - added)) + (addend - added);
    if (error > 0 || error < 0) bits = (error > 0) == (sum > 0) ? bits + 1 : bits - 1;
  }
  return static_cast<float>(std::bit_cast<double>(bits));
}

LASTBIT_HOST_DEVICE float fma(float a, float b, float c) {
#if defined(__CUDA_ARCH__)
  return __fmaf_rn(a, b, c);
#elif defined(__OPTIMIZE__) && (defined(__FP_FAST_FMAF) || defined(__aarch64__))
  return __builtin_fmaf(a, b, c);
#else
  return fma_from_doubles(a, b, c);
#endif
}

/// `fma.rn.ftz.f32`. The GPU rounds to 24 bits whatever the exponent and flushes after that, so it
/// also flushes some results that IEEE's coarser subnormals would round up to 2^-126.
LASTBIT_HOST_DEVICE float fma_ftz(float a, float b, float c) {
#ifdef __CUDA_ARCH__
  float result;
  asm("fma.rn.ftz.f32 %0, %1, %2, %3;" : "=f"(result) : "f"(a), "f"(b), "f"(c));
  return result;
#else
  a = flush_subnormal(a);
  b = flush_subnormal(b);
  c = flush_subnormal(c);
  const float result = fma(a, b, c);
  // Doubled, a result near 2^-126 is normal, and so has all 24 bits.
  const bool tiny =
      magnitude(result) <= kSmallestNormal && magnitude(fma(a + a, b, c + c)) < 2 * kSmallestNormal;
  return tiny ? with_sign_of(result, 0.0F) : result;
#endif
}

/// `mul.rn.ftz.f32`.
LASTBIT_HOST_DEVICE float mul_ftz(float a, float b) { return fma_ftz(a, b, -0.0F); }

}  // namespace lastbit::detail
