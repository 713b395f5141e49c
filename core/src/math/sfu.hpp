#pragma once

// The approximate instructions of an NVIDIA GPU: on a device the instructions themselves, on the
// host a model of the special function unit that gives the same bits for every input.

#include <bit>
#include <cstdint>

#include "math/ieee.hpp"
#include "math/sfu_tables.hpp"

namespace lastbit::detail {

/// The unit's squarer, which drops its low partial products. `n` has 17 bits.
constexpr int32_t sfu_square(int32_t n) {
  int32_t sum = 0;
  for (int i = 1; i <= 7; ++i) {
    const int32_t top = int32_t{1} << (15 - 2 * i);
    sum += ((n >> (17 - i)) & 1) * (top + ((n >> (i + 1)) & (2 * top - 1)));
  }
  return sum;
}

#ifdef __CUDA_ARCH__

#define LASTBIT_PTX_FUNCTION(name, instruction)          \
  LASTBIT_HOST_DEVICE float name(float x) {              \
    float result;                                        \
    asm(instruction " %0, %1;" : "=f"(result) : "f"(x)); \
    return result;                                       \
  }
LASTBIT_PTX_FUNCTION(ex2_ftz, "ex2.approx.ftz.f32")
LASTBIT_PTX_FUNCTION(rcp_ftz, "rcp.approx.ftz.f32")
LASTBIT_PTX_FUNCTION(rsqrt_ftz, "rsqrt.approx.ftz.f32")
LASTBIT_PTX_FUNCTION(sqrt_ftz, "sqrt.approx.ftz.f32")
LASTBIT_PTX_FUNCTION(lg2_ftz, "lg2.approx.ftz.f32")
LASTBIT_PTX_FUNCTION(ex2_approx, "ex2.approx.f32")
LASTBIT_PTX_FUNCTION(rsqrt_approx, "rsqrt.approx.f32")
#undef LASTBIT_PTX_FUNCTION

LASTBIT_HOST_DEVICE float div_full(float a, float b) {
  float result;
  asm("div.full.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

#else

/// `kCurvature` is the sign of the table's c2.
template <int kCurvature>
int64_t sfu_quadratic(const SfuRow& row, uint32_t position) {
  const auto n = static_cast<int32_t>(position);
  return static_cast<int64_t>(row.c0) + int64_t{row.c1} * n +
         int64_t{row.c2} * (4 * kCurvature) * sfu_square(n);
}

inline int32_t sfu_interpolate(const SfuRow& row, uint32_t position) {
  return static_cast<int32_t>(sfu_quadratic<1>(row, position) >> 17);
}

/// mantissa * 2^exponent, or +0 if that is not normal.
inline float sfu_scale(int32_t mantissa, int32_t exponent) {
  const auto bits = static_cast<int32_t>(to_bits(static_cast<float>(mantissa)));
  if ((bits >> 23) + exponent < 1) return 0.0F;
  return from_bits(static_cast<uint32_t>(bits) + (static_cast<uint32_t>(exponent) << 23));
}

inline int32_t exponent_of(float x) { return static_cast<int32_t>((to_bits(x) >> 23) & 255) - 127; }

inline float ex2_ftz(float x) {
  if (is_nan(x)) return not_a_number();
  if (x >= 128.0F) return infinity();
  if (x < -127.0F) return 0.0F;
  auto fixed = static_cast<int32_t>(magnitude(x) * 0x1p23F);
  // The hardware negates by complementing the bits, unless the fraction is zero.
  if (x < 0) fixed = (static_cast<uint32_t>(fixed) & kFractionMask) == 0 ? -fixed : ~fixed;
  const uint32_t fraction = static_cast<uint32_t>(fixed) & kFractionMask;
  return sfu_scale(sfu_interpolate(kEx2Table[fraction >> 17], fraction & 0x1FFFF),
                   (fixed >> 23) - 23);
}

inline float rcp_ftz(float x) {
  if (is_nan(x)) return not_a_number();
  const int32_t exponent = exponent_of(x);
  if (exponent == -127) return with_sign_of(x, infinity());
  const uint32_t fraction = to_bits(x) & kFractionMask;
  const int32_t mantissa =
      fraction == 0 ? 1 << 24 : sfu_interpolate(kRcpTable[fraction >> 16], 2 * (fraction & 0xFFFF));
  return with_sign_of(x, sfu_scale(mantissa, -exponent - 24));
}

inline float rsqrt_ftz(float x) {
  const int32_t exponent = exponent_of(x);
  if (exponent == -127) return with_sign_of(x, infinity());
  if (is_nan(x) || x < 0) return not_a_number();
  if (exponent == 128) return 0.0F;
  const uint32_t fraction = to_bits(x) & kFractionMask;
  const int32_t odd = exponent & 1;
  const SfuRow& row = kRsqrtTable[64 * odd + static_cast<int32_t>(fraction >> 17)];
  const int32_t mantissa =
      fraction == 0 && odd == 0 ? 1 << 24 : sfu_interpolate(row, fraction & 0x1FFFF);
  return sfu_scale(mantissa, -(exponent - odd) / 2 - 24);
}

inline float sqrt_ftz(float x) {
  const int32_t exponent = exponent_of(x);
  if (exponent == -127) return with_sign_of(x, 0.0F);
  if (is_nan(x) || x < 0) return not_a_number();
  if (exponent == 128) return x;
  const uint32_t fraction = to_bits(x) & kFractionMask;
  const int32_t odd = exponent & 1;
  const SfuRow& row = kSqrtTable[64 * odd + static_cast<int32_t>(fraction >> 17)];
  const auto mantissa = static_cast<int32_t>(sfu_quadratic<-1>(row, fraction & 0x1FFFF) >> 18);
  return sfu_scale(mantissa, (exponent - odd) / 2 - 23);
}

inline float lg2_ftz(float x) {
  const int32_t exponent = exponent_of(x);
  if (exponent == -127) return -infinity();
  if (is_nan(x) || x < 0) return not_a_number();
  if (exponent == 128) return x;
  if (x == 1) return 0.0F;
  const uint32_t fraction = to_bits(x) & kFractionMask;
  const int64_t fixed = exponent * (int64_t{1} << 36) +
                        (sfu_quadratic<-1>(kLg2Table[fraction >> 17], fraction & 0x1FFFF) >> 3);
  const auto size = static_cast<uint64_t>(fixed < 0 ? ~fixed : fixed);
  const auto dropped = static_cast<int32_t>(std::bit_width(size >> 24));
  const float result = sfu_scale(static_cast<int32_t>(size >> dropped), dropped - 36);
  return fixed < 0 ? -result : result;
}

inline float ex2_approx(float x) {
  if (x < -126.0F) {
    const float root = ex2_ftz(x * 0.5F);
    return root * root;
  }
  return ex2_ftz(x);
}

inline float rsqrt_approx(float x) {
  return magnitude(x) < kSmallestNormal ? rsqrt_ftz(x * 0x1p24F) * 0x1p12F : rsqrt_ftz(x);
}

inline float div_full(float a, float b) {
  float scale = 1.0F;
  if (magnitude(b) > 0x1p126F) scale = 0.25F;
  if (magnitude(b) < kSmallestNormal) scale = 0x1p24F;
  return (a * scale) * rcp_ftz(b * scale);
}

#endif

}  // namespace lastbit::detail
