#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

Call make(const Tensor& x, DType to, bool saturate = false) {
  return call_of(CastArgs{x, Tensor::contiguous(nullptr, to, x.dims()), saturate});
}

Call generate(Source& source) {
  const auto dtype = [&] {
    return source.chance(0.5) ? source.pick({DType::e4m3, DType::e5m2}) : source.dtype();
  };
  const Tensor x =
      source.values(dtype(), source.rows_shape(0), source.pick({1.0F, 0.01F, 400.0F, 4e4F}));
  return make(x, dtype(), source.chance(0.5));
}
LASTBIT_SWEEP(cast, generate, 400, 12);

/// The number of a code without its sign, as if the exponent had no upper limit.
double unbounded_value(DType dtype, uint64_t code) {
  const int bits = info_of(dtype).fraction_bits;
  const int octave = std::max(static_cast<int>(code >> bits), 1) - 1;
  return std::ldexp(static_cast<double>(code) - (octave << bits),
                    octave + info_of(dtype).least_exponent() - bits);
}

uint64_t largest_code(DType dtype) { return dtype == DType::e4m3 ? 0x7E : 0x7B; }

TEST_CASE("cast: every 8-bit code widens to its number") {
  std::vector<uint64_t> codes(256);
  std::iota(codes.begin(), codes.end(), 0);
  for (const DType dtype : kFp8Floats) {
    std::vector<double> expected;
    for (const uint64_t code : codes) {
      const uint64_t size = code % 128;
      const double sign = code < 128 ? 1 : -1;
      const double beyond = dtype == DType::e5m2 && size == 0x7C ? sign * HUGE_VAL : kStoredNan;
      expected.push_back(size > largest_code(dtype) ? beyond : sign * unbounded_value(dtype, size));
    }
    CHECK_OK(golden_fault(make(array_of_bits(dtype, {256}, codes), DType::f32), "y",
                          array_of(DType::f32, {256}, expected)));
  }
}

TEST_CASE("cast: each tie goes to the even code, and its neighbours to the nearer one") {
  for (const DType dtype : kFp8Floats) {
    for (const bool saturate : {false, true}) {
      const uint64_t limit = largest_code(dtype) + (saturate ? 0 : 1);
      std::vector<double> values{NAN};
      std::vector<uint64_t> expected{0x7F};
      const auto add = [&](float value, uint64_t code) {
        values.insert(values.end(), {value, -value});
        expected.insert(expected.end(), {std::min(code, limit), std::min(code, limit) | 0x80});
      };
      for (uint64_t code = 0; code < 130; ++code) {
        const auto tie = static_cast<float>(
            (unbounded_value(dtype, code) + unbounded_value(dtype, code + 1)) / 2);
        add(static_cast<float>(unbounded_value(dtype, code)), code);
        add(std::nextafter(tie, 0.0F), code);
        add(tie, code + code % 2);
        add(std::nextafter(tie, HUGE_VALF), code + 1);
      }
      add(0x1p-149F, 0);
      add(0x1p127F, limit);
      add(HUGE_VALF, limit);
      const Dims shape{std::ssize(values)};
      CHECK_OK(golden_fault(make(array_of(DType::f32, shape, values), dtype, saturate), "y",
                            array_of_bits(dtype, shape, expected)));
    }
  }
}

TEST_CASE("cast: bad input") {
  const Array x = full(DType::f32, {2, 3}, 1);
  const Array bytes = blank(DType::u8, {2, 3});
  const Array turned = blank(DType::e4m3, {3, 2});
  CHECK_REFUSED((CastArgs{x, bytes}), {"cast: y: expected f32, f16, bf16, e4m3 or e5m2, got u8"},
                Code::invalid_dtype);
  CHECK_REFUSED((CastArgs{x, turned}), {"y: expected shape [2, 3], got [3, 2]"});
}

}  // namespace
}  // namespace lastbit::test
