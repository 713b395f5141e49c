#include "lastbit/convert.hpp"

#include <doctest/doctest.h>

#include <cmath>

namespace lastbit::test {
namespace {

struct Format {
  int fraction_bits;
  int bias;
  uint32_t infinity;
  float (*widen)(uint16_t);
  uint16_t (*narrow)(float);

  /// By the definition. The infinity's pattern gives the power of two after the largest number.
  double magnitude(uint32_t bits) const {
    const auto exponent = static_cast<int>(bits >> fraction_bits);
    const double fraction = std::ldexp(bits % (1U << fraction_bits), -fraction_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias)
                         : std::ldexp(1 + fraction, exponent - bias);
  }
};
constexpr Format kFormats[] = {{10, 15, 0x7C00, f16_to_float, float_to_f16},
                               {7, 127, 0x7F80, bf16_to_float, float_to_bf16}};

TEST_CASE("convert: widening gives every 16-bit pattern's value") {
  for (const Format& format : kFormats) {
    int wrong = 0;
    for (uint32_t bits = 0; bits < 0x10000; ++bits) {
      const float got = format.widen(static_cast<uint16_t>(bits));
      const uint32_t size = bits & 0x7FFF;
      const double expected = size == format.infinity ? HUGE_VAL : format.magnitude(size);
      const bool right = size > format.infinity ? std::isnan(got) : std::abs(got) == expected;
      if (!right || std::signbit(got) != (bits >= 0x8000)) ++wrong;
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("convert: narrowing rounds to nearest even in every interval") {
  for (const Format& format : kFormats) {
    int wrong = 0;
    for (uint32_t low = 0; low < format.infinity; ++low) {
      const auto expect = [&](float value, uint32_t bits) {
        if (format.narrow(value) != bits || format.narrow(-value) != (bits | 0x8000)) ++wrong;
      };
      const auto tie = static_cast<float>((format.magnitude(low) + format.magnitude(low + 1)) / 2);
      expect(static_cast<float>(format.magnitude(low)), low);
      expect(std::nextafter(static_cast<float>(format.magnitude(low)), HUGE_VALF), low);
      expect(std::nextafter(tie, 0.0F), low);
      expect(tie, low + low % 2);
      expect(std::nextafter(tie, HUGE_VALF), low + 1);
    }
    CHECK(wrong == 0);
    CHECK(format.narrow(0x1.fffffep127F) == format.infinity);
    CHECK(format.narrow(-HUGE_VALF) == (format.infinity | 0x8000));
  }
}

TEST_CASE("convert: every NaN narrows to 0x7FFF, also one whose payload is all in the low bits") {
  for (const Format& format : kFormats) {
    for (const uint32_t bits : {0x7F800001U, 0xFF800001U, 0x7FC00000U, 0xFFFFFFFFU, 0x7FFF8000U}) {
      CHECK(format.narrow(std::bit_cast<float>(bits)) == 0x7FFF);
    }
  }
}

}  // namespace
}  // namespace lastbit::test
