#pragma once

// How the bits of an element stand for a number.

#include <bit>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "cases/text.hpp"
#include "lastbit/convert.hpp"
#include "math/fp8.hpp"

namespace lastbit::cases {

/// The number that the bits of a dtype stand for.
inline double value_of(DType dtype, uint64_t bits) {
  switch (dtype) {
    case DType::f32:
      return std::bit_cast<float>(static_cast<uint32_t>(bits));
    case DType::f16:
      return f16_to_float(static_cast<uint16_t>(bits));
    case DType::bf16:
      return bf16_to_float(static_cast<uint16_t>(bits));
    case DType::i32:
      return static_cast<int32_t>(bits);
    case DType::i64:
      return static_cast<double>(static_cast<int64_t>(bits));
    case DType::u8:
      return static_cast<uint8_t>(bits);
    case DType::boolean:
      return bits != 0 ? 1 : 0;
    case DType::e4m3:
    case DType::e5m2:
      return detail::from_fp8(dtype, static_cast<uint8_t>(bits));
  }
  // Without `fail`, since the tests' harness shares this and does not link the command.
  throw std::invalid_argument(std::string("expected a dtype, got ") + name_of(dtype));
}

/// A type that no operation takes, but whose tensors can be compared. A dtype of the same size
/// carries its bits.
struct Foreign {
  const char* name;
  std::string_view python;
  std::string_view safetensors;
  std::string_view npy;  // Without the byte order.
  DType carrier;
  double (*value)(uint64_t bits);
};

template <class Integer>
double integer_value(uint64_t bits) {
  return static_cast<double>(static_cast<Integer>(bits));
}

inline constexpr Foreign kForeign[] = {
    {"f64", "float64", "F64", "f8", DType::i64,
     [](uint64_t x) { return std::bit_cast<double>(x); }},
    {"i8", "int8", "I8", "i1", DType::u8, integer_value<int8_t>},
    {"i16", "int16", "I16", "i2", DType::f16, integer_value<int16_t>},
    {"u16", "uint16", "U16", "u2", DType::f16, integer_value<uint16_t>},
    {"u32", "uint32", "U32", "u4", DType::i32, integer_value<uint32_t>},
    {"u64", "uint64", "U64", "u8", DType::i64, integer_value<uint64_t>},
};

/// By any of its spellings; null if there is none.
inline const Foreign* foreign_spelled(std::string_view text) {
  for (const Foreign& type : kForeign) {
    if (text == type.python || text == type.safetensors || text == type.npy) return &type;
  }
  return nullptr;
}

struct Encoding {
  DType dtype = DType::f32;
  const Foreign* foreign = nullptr;

  bool operator==(const Encoding&) const = default;

  const char* name() const { return foreign != nullptr ? foreign->name : name_of(dtype); }
  bool is_f64() const { return foreign == kForeign; }
  bool is_float() const { return foreign != nullptr ? is_f64() : lastbit::is_float(dtype); }
  int fraction_bits() const { return is_f64() ? 52 : info_of(dtype).fraction_bits; }
  int least_exponent() const { return is_f64() ? -1022 : info_of(dtype).least_exponent(); }

  double value(uint64_t bits) const {
    return foreign != nullptr ? foreign->value(bits) : value_of(dtype, bits);
  }
  /// Whether two bit patterns count as equal.
  bool same(uint64_t first, uint64_t second) const {
    return first == second || (std::isnan(value(first)) && std::isnan(value(second)));
  }
};

}  // namespace lastbit::cases
