#pragma once

// Where each format of weights keeps its bits. Every backend decodes from these tables.
//
// A row of weights is a run of *blocks*, and a block of a quantised format has one or more
// *groups*. A weight is `scale * level + minimum`: the level is its own small integer, which it
// stores as a *code*, and the other two belong to its group.

#include <cstdint>

#include "lastbit/choices.hpp"
#include "lastbit/dtypes.hpp"

namespace lastbit::detail::weights {

inline constexpr int kNowhere = -1;
inline constexpr int kMostBlockTerms = 256;
inline constexpr int kMostBlockBytes = 210;

struct Format {
  int terms;      // Of a block.
  int bytes;      // Likewise.
  int group = 0;  // Its terms. A float format has none, and a block of one term.
  /// The bytes that hold 32-bit words. Those around them hold numbers of 16 bits, or one of 8.
  int first_word = 0;
  int words_end = 0;
  int scale_at = kNowhere;    // The byte of the block's f16 scale, or of MXFP4's exponent.
  int minimum_at = kNowhere;  // That of its f16 minimum.
  int zero_code = 0;          // Of the level 0, unless a table gives the levels.

  constexpr bool is_float() const { return group == 0; }
  constexpr bool has_minimum() const { return minimum_at != kNowhere; }
  constexpr int groups() const { return terms / group; }
};

constexpr Format format_of(WeightFormat format) {
  switch (format) {
    case WeightFormat::f32:
      return {1, 4, 0, 0, 4};
    case WeightFormat::f16:
    case WeightFormat::bf16:
      return {1, 2};
    case WeightFormat::q4_0:
      return {32, 18, 32, 2, 18, 0, kNowhere, 8};
    case WeightFormat::q4_1:
      return {32, 20, 32, 4, 20, 0, 2};
    case WeightFormat::q5_0:
      return {32, 22, 32, 2, 22, 0, kNowhere, 16};
    case WeightFormat::q5_1:
      return {32, 24, 32, 4, 24, 0, 2};
    case WeightFormat::q8_0:
      return {32, 34, 32, 2, 34, 0};
    case WeightFormat::q2_k:
      return {256, 84, 16, 0, 80, 80, 82};
    case WeightFormat::q3_k:
      return {256, 110, 16, 0, 108, 108, kNowhere, 4};
    case WeightFormat::q4_k:
      return {256, 144, 32, 4, 144, 0, 2};
    case WeightFormat::q5_k:
      return {256, 176, 32, 4, 176, 0, 2};
    case WeightFormat::q6_k:
      return {256, 210, 16, 0, 208, 208, kNowhere, 32};
    case WeightFormat::iq4_nl:
      return {32, 18, 32, 2, 18, 0};
    case WeightFormat::iq4_xs:
      return {256, 136, 32, 4, 136, 0};
    case WeightFormat::mxfp4:
      return {32, 17, 32, 1, 17, 0};
  }
  __builtin_unreachable();
}

/// Calls a lambda of the form []<WeightFormat kFormat>() with that format.
template <int kIndex = 0, class Body>
constexpr void with_format(WeightFormat format, const Body& body) {
  constexpr auto kFormat = static_cast<WeightFormat>(kIndex);
  if (format == kFormat) return body.template operator()<kFormat>();
  if constexpr (kFormat != WeightFormat::mxfp4) with_format<kIndex + 1>(format, body);
}

/// Of a float format.
constexpr DType dtype_of(WeightFormat format) {
  if (format == WeightFormat::f32) return DType::f32;
  return format == WeightFormat::f16 ? DType::f16 : DType::bf16;
}

/// `count` neighbouring bits of one byte of a block, from bit `shift` up.
struct Bits {
  int byte = 0;
  int shift = 0;
  int count = 0;
};

/// An integer: its low bits and any high ones, less `zero`, or else in two's complement.
struct Field {
  Bits low = {};
  Bits high = {};
  int zero = 0;
  bool is_signed = false;
};

/// Q5_0 and Q5_1 keep their fifth bits in the first word, one after another.
constexpr bool has_bit_list(WeightFormat format) {
  return format == WeightFormat::q5_0 || format == WeightFormat::q5_1;
}

/// The code of term `i` of a block. In a packed block, four terms from a multiple of four always
/// lie at one place in the four bytes of a word.
constexpr Field code_field(WeightFormat format, int i, bool is_packed) {
  const int words = format_of(format).first_word;
  const int run = i / 32;
  const int at = i % 32;
  const auto nibbles = [&](int first) { return Bits{first + at % 16, at / 16 * 4, 4}; };
  const auto wide_nibbles = [&](int first) {
    return Bits{first + run / 2 * 32 + at, run % 2 * 4, 4};
  };
  const auto pairs = [&](int first) { return Bits{first + run / 4 * 32 + at, run % 4 * 2, 2}; };
  switch (format) {
    case WeightFormat::q4_0:
    case WeightFormat::q4_1:
    case WeightFormat::iq4_nl:
    case WeightFormat::mxfp4:
      return {nibbles(words)};
    case WeightFormat::q5_0:
    case WeightFormat::q5_1:
      if (is_packed)
        return {nibbles(words + 4), {words + i % 4, i / 4, 1}};  // A `?:` here crashes nvcc 13.0.
      return {nibbles(words + 4), {words + i / 8, i % 8, 1}};
    case WeightFormat::q8_0:
      return {.low = {words + i, 0, 8}, .is_signed = true};
    case WeightFormat::q2_k:
      return {pairs(16)};
    case WeightFormat::q3_k:
      return {pairs(32), {at, run, 1}};
    case WeightFormat::q4_k:
      return {wide_nibbles(16)};
    case WeightFormat::q5_k:
      return {wide_nibbles(48), {16 + at, run, 1}};
    case WeightFormat::q6_k:
      return {{run / 4 * 64 + i % 64, run % 4 / 2 * 4, 4}, pairs(128)};
    case WeightFormat::iq4_xs:
      return {nibbles(8 + 16 * run)};
    case WeightFormat::f32:
    case WeightFormat::f16:
    case WeightFormat::bf16:
      break;
  }
  return {};
}

/// Where a block has several groups, group `j` has this integer times the block's scale.
constexpr Field scale_field(WeightFormat format, int j) {
  if (format == WeightFormat::q2_k) return {{j, 0, 4}};
  if (format == WeightFormat::q3_k)
    return {{96 + j % 8, j / 8 * 4, 4}, {104 + j % 4, j / 4 * 2, 2}, 32};
  if (format == WeightFormat::q6_k) return {.low = {192 + j, 0, 8}, .is_signed = true};
  if (format == WeightFormat::iq4_xs)
    return {{4 + j / 2, j % 2 * 4, 4}, {2 + j / 4, j % 4 * 2, 2}, 32};
  return j < 4 ? Field{{4 + j, 0, 6}} : Field{{8 + j, 0, 4}, {j, 6, 2}};  // Q4_K and Q5_K.
}

/// And it has minus this integer times the block's minimum.
constexpr Field minimum_field(WeightFormat format, int j) {
  if (format == WeightFormat::q2_k) return {{j, 4, 4}};
  return j < 4 ? Field{{8 + j, 0, 6}} : Field{{8 + j, 4, 4}, {4 + j, 6, 2}};
}

constexpr bool has_table(WeightFormat format) {
  return format == WeightFormat::iq4_nl || format == WeightFormat::iq4_xs ||
         format == WeightFormat::mxfp4;
}

/// The levels of the sixteen codes of such a format, as the bytes of two numbers, lowest first.
struct Table {
  uint64_t low;
  uint64_t high;

  constexpr int operator[](int code) const {
    return static_cast<int8_t>((code < 8 ? low : high) >> (code % 8 * 8));
  }
};

constexpr Table table_of(WeightFormat format) {
  const auto bytes = [](auto... levels) {
    uint64_t all = 0;
    ((all = all >> 8 | uint64_t{static_cast<uint8_t>(levels)} << 56), ...);
    return all;
  };
  // MXFP4's are twice its floats of four bits, so its scale is half of its power of two.
  if (format == WeightFormat::mxfp4)
    return {bytes(0, 1, 2, 3, 4, 6, 8, 12), bytes(0, -1, -2, -3, -4, -6, -8, -12)};
  return {bytes(-127, -104, -83, -65, -49, -35, -22, -10), bytes(1, 13, 25, 38, 53, 69, 89, 113)};
}

/// Packing interleaves the rows of a *panel*, so that a vector's lanes run across them.
inline constexpr int kPanelRows = 16;

/// What packing moves as a whole: a word, or one of the smaller numbers around the words.
struct Cell {
  int first;
  int bytes;
};

constexpr Cell cell_of(const Format& format, int byte) {
  if (byte >= format.first_word && byte < format.words_end)
    return {byte - (byte - format.first_word) % 4, 4};
  return {byte - byte % 2, format.first_word == 1 ? 1 : 2};
}

/// Where a byte of a row's block lies among the packed blocks of its panel, which have every row's
/// first cell, then every row's second, and so on.
constexpr int packed_place(const Format& format, int row, int byte) {
  const Cell cell = cell_of(format, byte);
  return kPanelRows * cell.first + row * cell.bytes + byte - cell.first;
}

}  // namespace lastbit::detail::weights
