#pragma once

// Exact conversions between float32 and the 16-bit formats. They use integer operations only, so
// neither compiler flags nor the floating-point mode can change a result.

#include <bit>
#include <cstdint>

namespace lastbit {

/// Every NaN that the library computes has these bits, as on the GPU.
inline constexpr uint32_t kNan32 = 0x7FFFFFFF;
inline constexpr uint16_t kNan16 = 0x7FFF;

constexpr float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

/// Rounds to nearest even.
constexpr uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return kNan16;
  return static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

constexpr float f16_to_float(uint16_t bits) {
  const uint32_t sign = (bits & uint32_t{0x8000}) << 16;
  const uint32_t magnitude = bits & uint32_t{0x7FFF};
  if (magnitude >= 0x7C00) return std::bit_cast<float>(sign | 0x7F800000 | (magnitude << 13));
  if (magnitude >= 0x0400) return std::bit_cast<float>(sign | ((magnitude + (112 << 10)) << 13));
  if (magnitude == 0) return std::bit_cast<float>(sign);
  const auto shift = static_cast<uint32_t>(std::countl_zero(magnitude) - 21);
  return std::bit_cast<float>(sign | (((magnitude << shift) + ((112 - shift) << 10)) << 13));
}

/// Rounds to nearest even, with subnormals.
constexpr uint16_t float_to_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 16) & 0x8000;
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  if (magnitude > 0x7F800000) return kNan16;
  if (magnitude >= 0x47800000) return static_cast<uint16_t>(sign | 0x7C00);
  if (magnitude < 0x33000000) return static_cast<uint16_t>(sign);
  const bool normal = magnitude >= 0x38800000;
  const uint32_t wide = normal ? magnitude - (uint32_t{112} << 23) : (bits & 0x7FFFFF) | 0x800000;
  const uint32_t shift = normal ? 13 : 126 - (magnitude >> 23);
  const uint32_t below_half = (uint32_t{1} << (shift - 1)) - 1;
  return static_cast<uint16_t>(sign | ((wide + below_half + ((wide >> shift) & 1)) >> shift));
}

}  // namespace lastbit
