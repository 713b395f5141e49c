#pragma once

// Drawn weights in GGUF's formats, for the cases, the benchmark and the tests.

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <span>

#include "generator/random.hpp"
#include "lastbit/convert.hpp"
#include "lastbit/tensor.hpp"
#include "ops/quantized_matmul/formats.hpp"

namespace lastbit::cases {

/// Blocks with random codes, whose scales leave the weights at about 1 or below.
class BlockDraws {
 public:
  BlockDraws(WeightFormat format, Random& random)
      : name_(format), format_(detail::weights::format_of(format)), random_(random) {}

  /// Fills rows in the layout `gguf`. With `special`, one block in sixteen has extreme scales.
  /// Those that wipe out a sum keep to the last eighth, so that most outputs stay finite.
  void fill(std::span<uint8_t> bytes, bool special = false) {
    for (size_t at = 0; at < bytes.size(); at += static_cast<size_t>(format_.bytes)) {
      const bool is_late = at >= bytes.size() - bytes.size() / 8;
      specials_ = special && random_.below(16) == 0 ? (is_late ? kSpecials : kHarmlessSpecials) : 0;
      format_.is_float() ? put_float(&bytes[at]) : put_block(&bytes[at]);
    }
  }

 private:
  static constexpr int kHarmlessSpecials = 3;
  static constexpr int kSpecials = 6;

  template <class T>
  static void put(uint8_t* place, T value) {
    std::memcpy(place, &value, sizeof value);
  }

  /// The bits of `usual`, or of zero, subnormals, the largest number, infinity or a NaN.
  uint32_t number(DType dtype, float usual) {
    if (specials_ == 0) {
      if (dtype == DType::f32) return std::bit_cast<uint32_t>(usual);
      return dtype == DType::f16 ? float_to_f16(usual) : float_to_bf16(usual);
    }
    const DTypeInfo& info = info_of(dtype);
    const uint32_t sign = uint32_t{1} << (8 * info.bytes - 1);
    const uint32_t normal = uint32_t{1} << info.fraction_bits;
    const uint32_t infinity = sign - normal;
    const uint32_t choices[kSpecials] = {0, 1, normal - 1, infinity - 1, infinity, sign - 1};
    return choices[random_.below(specials_)] | (std::signbit(usual) ? sign : 0);
  }

  void put_float(uint8_t* place) {
    const uint32_t bits = number(detail::weights::dtype_of(name_), random_.bell() / 2);
    format_.bytes == 4 ? put(place, bits) : put(place, static_cast<uint16_t>(bits));
  }

  void put_block(uint8_t* block) {
    using namespace detail::weights;
    for (int i = 0; i < format_.bytes; ++i) block[i] = static_cast<uint8_t>(random_.next());
    if (name_ == WeightFormat::mxfp4) {
      constexpr uint8_t kExponents[kSpecials] = {0, 1, 2, 253, 254, 255};
      block[format_.scale_at] = specials_ > 0 ? kExponents[random_.below(specials_)]
                                              : static_cast<uint8_t>(122 + random_.below(4));
      return;
    }
    const auto bits_of = [](const Field& field) { return field.low.count + field.high.count; };
    const int level_bits = has_table(name_) ? 8 : bits_of(code_field(name_, 0, false));
    const int group_bits = format_.groups() > 1 ? bits_of(scale_field(name_, 0)) : 0;
    const auto put_half = [&](int at, int bits) {
      put(block + at, static_cast<uint16_t>(number(DType::f16, std::ldexp(random_.bell(), -bits))));
    };
    put_half(format_.scale_at, level_bits + group_bits);
    if (format_.has_minimum()) put_half(format_.minimum_at, 1 + group_bits);
  }

  WeightFormat name_;
  detail::weights::Format format_;
  Random& random_;
  int specials_ = 0;  // How many kinds of special numbers the current block chooses among.
};

}  // namespace lastbit::cases
