#include <cmath>
#include <compare>
#include <functional>

#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

Call generate_fma(Source& source) {
  const Dims shape = source.rows_shape(0);
  const DType usual = source.dtype();
  const auto dtype = [&] { return source.chance(0.85) ? usual : source.dtype(); };
  FmaArgs args{source.values(dtype(), shape), source.values(dtype(), shape),
               source.values(dtype(), shape), Tensor::contiguous(nullptr, dtype(), shape)};
  if (shape.rank > 0 && source.chance(0.2)) args.b.strides[shape.rank - 1] = 0;
  return call_of(args);
}
LASTBIT_SWEEP(fma, generate_fma, 300, 8);

Call generate_binary(Source& source) {
  const Dims shape = source.rows_shape(0);
  const DType usual = source.dtype();
  const auto dtype = [&] { return source.chance(0.85) ? usual : source.dtype(); };
  using enum BinaryFunction;
  BinaryArgs args{source.values(dtype(), shape), source.values(dtype(), shape),
                  Tensor::contiguous(nullptr, dtype(), shape),
                  source.pick({add, subtract, multiply, divide, minimum, maximum, greater})};
  for (int axis = 0; axis < shape.rank; ++axis) {
    if (source.chance(0.2)) args.b.strides[axis] = 0;
  }
  return call_of(args);
}
LASTBIT_SWEEP(binary, generate_binary, 400, 8);

Call generate_power(Source& source) {
  const Dims shape = source.rows_shape(0);
  const PowerArgs args{source.values(source.dtype(), shape, source.pick({1.0F, 1e4F})),
                       source.values(source.dtype(), shape, source.pick({1.0F, 40.0F})),
                       Tensor::contiguous(nullptr, source.dtype(), shape)};
  const bool whole = source.chance(0.4);
  for (int64_t i = 0; whole && i < args.exponent.size(); ++i) {
    set_value(args.exponent, i, std::round(value_at(args.exponent, i)));
  }
  return call_of(args);
}
LASTBIT_SWEEP(power, generate_power, 300, 6);

TEST_CASE("binary: each function is IEEE's, on ordinary and special values") {
  const std::vector<double> values = {0,        -0.0,    1,        -3,        0x1.000002p0,
                                      0x1p-149, 0x1p127, HUGE_VAL, -HUGE_VAL, NAN};
  const int64_t count = std::ssize(values);
  const Array operand = array_of(DType::f32, {count}, values);
  const auto check = [&](BinaryFunction function, const auto& exact) {
    std::vector<double> expected;
    for (const double a : values) {
      for (const double b : values)
        expected.push_back(std::isnan(exact(a, b)) ? kStoredNan : static_cast<float>(exact(a, b)));
    }
    const BinaryArgs args{operand.unsqueeze(1, count), operand.unsqueeze(0, count), {}, function};
    CHECK_OK(golden_fault(described(call_of(args)), "y",
                          array_of(DType::f32, {count, count}, expected)));
  };
  const auto extreme = [](bool largest) {
    return [largest](double a, double b) -> double {
      if (std::isunordered(a, b)) return NAN;
      return (std::strong_order(a, b) > 0) == largest ? a : b;
    };
  };
  check(BinaryFunction::add, std::plus<>());
  check(BinaryFunction::subtract, std::minus<>());
  check(BinaryFunction::multiply, std::multiplies<>());
  check(BinaryFunction::divide, std::divides<>());
  check(BinaryFunction::minimum, extreme(false));
  check(BinaryFunction::maximum, extreme(true));
  check(BinaryFunction::greater, [](double a, double b) { return a > b ? 1.0 : 0.0; });
}

TEST_CASE("fma: the product is not rounded") {
  const Array factor = full(DType::f32, {1}, 1 + 0x1p-12);
  const Array addend = full(DType::f32, {1}, -1);
  CHECK_OK(golden_fault(described(call_of(FmaArgs{factor, factor, addend})), "y",
                        full(DType::f32, {1}, 0x1p-11 + 0x1p-24)));
}

TEST_CASE("power: it is within 4 ULP") {
  Random random(1);
  const Array base = uniform(random, DType::f32, {20000}, 0.001, 1000);
  const Array exponent = uniform(random, DType::f32, {20000}, -12, 12);
  std::vector<double> expected = values_of(base);
  for (int64_t i = 0; i < base.size(); ++i)
    expected[i] = std::pow(expected[i], value_at(exponent, i));
  CHECK_OK(closeness_fault(result_of(described(call_of(PowerArgs{base, exponent}))).output("y"),
                           expected, 4 * 0x1p-23, 0));
}

TEST_CASE("power: its special cases are C's") {
  const std::vector<double> bases = {0, -0.0, 1, -1, 4, -4, 0.25, HUGE_VAL, -HUGE_VAL, NAN};
  const std::vector<double> exponents = {0,    1,      -1,       2,         -3, 0.5,
                                         -0.5, 0x1p30, HUGE_VAL, -HUGE_VAL, NAN};
  const Dims shape = {std::ssize(bases), std::ssize(exponents)};
  std::vector<double> expected;
  for (const double x : bases) {
    for (const double y : exponents) {
      expected.push_back(std::isnan(std::pow(x, y)) ? kStoredNan : std::pow(x, y));
    }
  }
  const Array base = array_of(DType::f32, {shape.values[0]}, bases);
  const Array exponent = array_of(DType::f32, {shape.values[1]}, exponents);
  const PowerArgs args{base.unsqueeze(1, shape.values[1]), exponent.unsqueeze(0, shape.values[0])};
  CHECK_OK(golden_fault(described(call_of(args)), "y", array_of(DType::f32, shape, expected)));
}

TEST_CASE("arithmetic: bad input") {
  const Array x = full(DType::f32, {2, 3}, 1);
  const Array y = blank(DType::f32, {2, 3});
  const Tensor row = x.select(0, 0);
  CHECK_REFUSED((FmaArgs{x, row, x, y}), {"fma: b: expected shape [...] = [2, 3], got [3]"});
  CHECK_REFUSED((FmaArgs{x, x, {}, y}), {"c: expected a tensor, got none"});
  CHECK_REFUSED((BinaryArgs{x, row, y}), {"binary: b: expected shape", "got [3]"});
  CHECK_REFUSED((PowerArgs{x, row, y}), {"power: exponent: expected shape", "got [3]"});
}

}  // namespace
}  // namespace lastbit::test
