#pragma once

// The 8-bit floats e4m3 and e5m2. Only `cast` and `matmul` take them, so `load` and `store`, which
// every kernel inlines, do not.

#include <cstdint>

#include "element.hpp"

namespace lastbit::detail {

struct Fp8 {
  int fraction_bits;
  int least_exponent;
  /// The code of the largest number. The next is e4m3's NaN, and e5m2's infinity.
  uint32_t largest;
};
inline constexpr uint32_t kFp8Nan = 0x7F;
/// Beyond both formats. Larger magnitudes are cut to it before they are rounded.
inline constexpr float kFp8Limit = 0x1p17F;

constexpr bool is_fp8(DType dtype) { return dtype == DType::e4m3 || dtype == DType::e5m2; }
constexpr Fp8 fp8_of(DType dtype) {
  return dtype == DType::e4m3 ? Fp8{3, -6, 0x7E} : Fp8{2, -14, 0x7B};
}

/// e5m2 is the upper byte of an f16. Moved into an f16's fields, an e4m3 is 256 times too small.
LASTBIT_HOST_DEVICE float from_fp8(DType dtype, uint8_t code) {
  if (dtype == DType::e5m2) return from_16_bits(DType::f16, static_cast<uint16_t>(code << 8));
  if ((code & kFp8Nan) == kFp8Nan) return not_a_number();
  return 256.0F * from_16_bits(DType::f16, static_cast<uint16_t>((code + (code & 0x80)) << 7));
}

/// Rounds to nearest even. What lies beyond the largest number becomes that with `saturate`, and
/// otherwise the next code. Both keep their sign.
LASTBIT_HOST_DEVICE uint8_t to_fp8(DType dtype, float value, bool saturate) {
  if (is_nan(value)) return kFp8Nan;
  const Fp8 format = fp8_of(dtype);
  const float size = magnitude(value) < kFp8Limit ? magnitude(value) : kFp8Limit;
  const auto least = static_cast<uint32_t>(127 + format.least_exponent);
  const uint32_t exponent = to_bits(size) >> 23 > least ? to_bits(size) >> 23 : least;
  // Adding this leaves the rounded significand in the sum's low bits.
  const uint32_t shift = (exponent + 23 - format.fraction_bits) << 23;
  const uint32_t code =
      to_bits(size + from_bits(shift)) - shift + ((exponent - least) << format.fraction_bits);
  const uint32_t limit = format.largest + (saturate ? 0 : 1);
  return static_cast<uint8_t>((code < limit ? code : limit) | (to_bits(value) >> 31 << 7));
}

/// `load` and `store` for every float dtype.
LASTBIT_HOST_DEVICE float load_any(const Tensor& tensor, int64_t offset) {
  if (!is_fp8(tensor.dtype)) return load(tensor, offset);
  return from_fp8(tensor.dtype, raw_at<DType::e4m3>(tensor, offset));
}

LASTBIT_HOST_DEVICE void store_any(const Tensor& tensor, int64_t offset, float value,
                                   bool saturate) {
  if (!is_fp8(tensor.dtype)) return store(tensor, offset, value);
  raw_at<DType::e4m3>(tensor, offset) = to_fp8(tensor.dtype, value, saturate);
}

}  // namespace lastbit::detail
