#pragma once

// Reading single weights, and rounding activations, for the host and for CUDA.

#include <cstdint>

#include "element.hpp"
#include "ops/quantized_matmul/formats.hpp"

namespace lastbit::detail::weights {

/// The bytes of one matrix of weights, with any strides.
struct Matrix {
  uint8_t* data;
  int64_t rows;
  int64_t row_bytes;
  int64_t row_step;
  int64_t step;
  WeightFormat format;
  WeightLayout layout;

  constexpr bool is_dense() const { return step == 1 && row_step == row_bytes; }
  /// The rows after the last whole panel are never packed.
  constexpr bool is_packed(int64_t row) const {
    return layout == WeightLayout::packed_1 && (row | (kPanelRows - 1)) < rows;
  }
  /// A byte by its place in row-major order, counted from the start of a row.
  constexpr uint8_t& at(int64_t row, int64_t place) const {
    if (is_dense()) return data[row * row_step + place];
    return data[(row + place / row_bytes) * row_step + place % row_bytes * step];
  }
};

/// The one that begins at an offset into a tensor of at least two axes.
constexpr Matrix matrix_at(const Tensor& t, int64_t offset, WeightFormat format,
                           WeightLayout layout) {
  const int rows = t.rank - 2;
  auto* const data = static_cast<uint8_t*>(t.data) + (t.width() > 0 ? offset : 0);
  return {data, t.shape[rows], t.width(), t.strides[rows], t.step(), format, layout};
}

/// 2^(exponent - 128).
LASTBIT_HOST_DEVICE float mxfp4_scale(uint32_t exponent) {
  return from_bits(exponent < 2 ? 0x00200000U << exponent : (exponent - 1) << 23);
}

/// Packs a word that `has_bit_list`, or unpacks it: bit i moves to bit i / 4 of byte i % 4.
constexpr uint32_t move_bit_list(uint32_t bits, bool unpack) {
  constexpr struct {
    int distance;
    uint32_t mask;
  } kSwaps[] = {{1, 0x22222222}, {3, 0x0A0A0A0A}, {6, 0x00CC00CC}, {12, 0x0000F0F0}};
  for (int i = 0; i < 4; ++i) {
    const auto swap = kSwaps[unpack ? 3 - i : i];
    const uint32_t differing = (bits ^ bits >> swap.distance) & swap.mask;
    bits ^= differing | differing << swap.distance;
  }
  return bits;
}

/// One block of one row.
class Block {
 public:
  LASTBIT_HOST_DEVICE Block(const Matrix& matrix, int64_t row, int64_t index)
      : matrix_(matrix),
        format_(format_of(matrix.format)),
        is_packed_(matrix.is_packed(row)),
        lane_(is_packed_ ? static_cast<int>(row % kPanelRows) : 0),
        row_(row - lane_),
        first_(index * format_.bytes * (is_packed_ ? kPanelRows : 1)) {}

  LASTBIT_HOST_DEVICE uint8_t& byte(int i) const {
    return matrix_.at(row_, first_ + (is_packed_ ? packed_place(format_, lane_, i) : i));
  }

  LASTBIT_HOST_DEVICE int level(int term) const {
    const int code = read(code_field(matrix_.format, term, is_packed_));
    return has_table(matrix_.format) ? table_of(matrix_.format)[code] : code - format_.zero_code;
  }
  /// This product and the next are exact.
  LASTBIT_HOST_DEVICE float scale(int group) const {
    if (matrix_.format == WeightFormat::mxfp4) return mxfp4_scale(byte(format_.scale_at));
    const float whole = half(format_.scale_at);
    if (format_.groups() == 1) return whole;
    return whole * static_cast<float>(read(scale_field(matrix_.format, group)));
  }
  LASTBIT_HOST_DEVICE float minimum(int group) const {
    const float whole = half(format_.minimum_at);
    if (format_.groups() == 1) return whole;
    return -whole * static_cast<float>(read(minimum_field(matrix_.format, group)));
  }

  LASTBIT_HOST_DEVICE float value(int term) const {
    if (matrix_.format == WeightFormat::f32) return from_bits(bits32(0));
    if (format_.is_float()) return from_16_bits(dtype_of(matrix_.format), bits16(0));
    const int group = term / format_.group;
    const float scaled = scale(group) * static_cast<float>(level(term));
    return format_.has_minimum() ? scaled + minimum(group) : scaled;
  }

  /// Copies a block of the same format, in either layout.
  LASTBIT_HOST_DEVICE void assign(const Block& other) const {
    for (int i = 0; i < format_.bytes; ++i) byte(i) = other.byte(i);
    if (!has_bit_list(matrix_.format) || is_packed_ == other.is_packed_) return;
    const uint32_t bits = move_bit_list(bits32(format_.first_word), !is_packed_);
    for (int i = 0; i < 4; ++i) byte(format_.first_word + i) = static_cast<uint8_t>(bits >> 8 * i);
  }

 private:
  LASTBIT_HOST_DEVICE uint32_t bits32(int i) const {
    return uint32_t{bits16(i + 2)} << 16 | bits16(i);
  }
  LASTBIT_HOST_DEVICE uint16_t bits16(int i) const {
    return static_cast<uint16_t>(byte(i) | byte(i + 1) << 8);
  }
  LASTBIT_HOST_DEVICE float half(int i) const { return from_16_bits(DType::f16, bits16(i)); }
  LASTBIT_HOST_DEVICE int read(const Bits& bits) const {
    return bits.count == 0 ? 0 : byte(bits.byte) >> bits.shift & ((1 << bits.count) - 1);
  }
  LASTBIT_HOST_DEVICE int read(const Field& field) const {
    const int bits = read(field.low) | read(field.high) << field.low.count;
    return field.is_signed ? static_cast<int8_t>(bits) : bits - field.zero;
  }

  const Matrix& matrix_;
  Format format_;
  bool is_packed_;
  int lane_;
  int64_t row_;
  int64_t first_;
};

inline constexpr float kLargestLevel = 127;
/// Below this magnitude a block of activations counts as zeros, since its factor could overflow.
inline constexpr float kLeastMagnitude = 0x1p-120F;

/// How a block of activations becomes levels of eight bits.
struct Rounding {
  float factor;
  float scale;

  /// From the bits of the block's largest magnitude, among which a NaN is the largest.
  LASTBIT_HOST_DEVICE static Rounding of(uint32_t largest_bits) {
    if (largest_bits >= kInfinityBits) return {0, not_a_number()};
    const float largest = from_bits(largest_bits);
    return {largest < kLeastMagnitude ? 0 : kLargestLevel / largest, largest / kLargestLevel};
  }
  /// The integer that is nearest to the exact product, ties to even.
  LASTBIT_HOST_DEVICE int level(float x) const {
    return static_cast<int8_t>(to_bits(fma(x, factor, kRoundingShift)));
  }
};

}  // namespace lastbit::detail::weights
