// The math functions against the real ones. The GPU's recordings pin the CUDA flavours' bits.

#include <cmath>

#include "lastbit/names.hpp"
#include "math/dot.hpp"
#include "math/tensor_core.hpp"
#include "support/expect.hpp"
#include "support/float_environment.hpp"

namespace lastbit::test {
namespace {

using detail::from_bits;
using detail::to_bits;

/// Over every 1021st float32, wherever the result and exp(-x) are normal.
double worst_ulps(Function function, double (*exact)(double)) {
  double worst = 0;
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 1021) {
    const float x = from_bits(static_cast<uint32_t>(bits));
    if (!(std::abs(x) < 88.7F)) continue;
    const double expected = exact(x);
    if (std::abs(expected) < 0x1p-126) continue;
    const double error =
        std::ldexp(std::abs(evaluate(function, x) - expected), 23 - std::ilogb(expected));
    if (!(error <= worst)) worst = std::isnan(error) ? HUGE_VAL : error;
  }
  return worst;
}

TEST_CASE("math: the portable flavour is within 2 ULP for exp and 4 for sigmoid and SiLU") {
  CHECK(worst_ulps(Function::exp_portable, [](double x) { return std::exp(x); }) <= 2);
  CHECK(worst_ulps(Function::sigmoid_portable, [](double x) { return 1 / (1 + std::exp(-x)); }) <=
        4);
  CHECK(worst_ulps(Function::silu_portable, [](double x) { return x / (1 + std::exp(-x)); }) <= 4);
}

TEST_CASE("math: the portable flavour at the ends of its range") {
  CHECK(evaluate(Function::exp_portable, 0) == 1);
  CHECK(evaluate(Function::exp_portable, -103) == 0x1p-149F);
  CHECK(std::isfinite(evaluate(Function::exp_portable, 88.72F)));
  for (const float far : {105.0F, 1e30F, HUGE_VALF}) {
    CHECK(evaluate(Function::exp_portable, far) == HUGE_VALF);
    CHECK(to_bits(evaluate(Function::exp_portable, -far)) == 0);
    CHECK(evaluate(Function::sigmoid_portable, far) == 1);
    CHECK(to_bits(evaluate(Function::sigmoid_portable, -far)) == 0);
    CHECK(evaluate(Function::silu_portable, far) == far);
  }
  CHECK(to_bits(evaluate(Function::silu_portable, -0.0F)) == 0x80000000);
}

TEST_CASE("math: every backend agrees with evaluate on patterns from all over float32") {
  Random random(1);
  const Array x = blank(DType::f32, {1 << 16});
  for (int64_t i = 0; i < x.size(); ++i) set_bits(x, i, (i << 16) + random.bits() % 65536);
  const Array divisor = normal(random, DType::f32, x.dims(), 1, 0.7);
  const Array y = blank(DType::f32, x.dims());
  for (size_t index = 0; index < names(Function{}).size(); ++index) {
    ElementwiseArgs args{.x = x, .function = static_cast<Function>(index)};
    if (args.function == Function::div_full) args.divisor = divisor;
    {
      const FloatEnvironment environment(FE_UPWARD, true);
      for (int64_t i = 0; i < x.size(); ++i) {
        static_cast<float*>(y.data)[i] = evaluate(args.function, static_cast<float*>(x.data)[i],
                                                  static_cast<float*>(divisor.data)[i]);
      }
      CHECK(environment.holds());
    }
    CHECK_OK(golden_fault(described(call_of(args)), "y", y));
  }
  CHECK(to_bits(evaluate(static_cast<Function>(200), 1)) == kNan32);
}

TEST_CASE("math: the software fma rounds once") {
  using detail::fma_from_doubles;
  CHECK(to_bits(fma_from_doubles(from_bits(0x97000800), from_bits(0x1CFFF001),
                                 from_bits(0x00010002))) == 0x00010001);
  // (1 + e)(1 - e) half-units lie just below a tie, by less than a double can hold.
  Random random(1);
  int wrong = 0;
  for (int trial = 0; trial < 100000; ++trial) {
    const float c = from_bits(static_cast<uint32_t>(random.between(0, 0x7E000000)));
    const int unit = std::max(std::ilogb(c), -126) - 23;
    const float e = std::ldexp(1.0F, static_cast<int>(random.between(-23, -15)));
    const float a = std::ldexp(1 + e, unit / 2);
    const float b = std::ldexp(1 - e, unit - unit / 2 - 1);
    if (fma_from_doubles(a, b, c) != c || fma_from_doubles(-a, b, -c) != -c) ++wrong;
  }
  CHECK(wrong == 0);
}

TEST_CASE("math: the software fma equals the platform's on special values and cancellations") {
  Random random(2);
  int wrong = 0;
  for (int trial = 0; trial < 500000; ++trial) {
    const auto next = [&] { return random.chance(0.5) ? random.special() : random.normal(); };
    const float a = next();
    const float b = next();
    const float c = random.chance(0.2) ? -a * b : next();
    const float got = detail::fma_from_doubles(a, b, c);
    const float expected = std::fma(a, b, c);
    if (std::isnan(expected) ? !std::isnan(got) : to_bits(got) != to_bits(expected)) ++wrong;
  }
  CHECK(wrong == 0);
}

TEST_CASE("math: the orders of dot32 and dot16") {
  // 2^24 + 1 rounds back to 2^24, so the 2 survives only if the ones meet each other first.
  const auto sums = [](int64_t first_one, int64_t second_one) {
    const auto term = [=](int64_t i) {
      if (i == first_one || i == second_one) return 1.0F;
      return i == 0 ? 0x1p24F : 0.0F;
    };
    const auto one = [](int64_t /*i*/) { return 1.0F; };
    return std::pair(detail::dot32(70, term, one) - 0x1p24F,
                     detail::dot16(70, term, one) - 0x1p24F);
  };
  CHECK(sums(1, 3) == std::pair(2.0F, 0.0F));
  CHECK(sums(1, 2) == std::pair(0.0F, 0.0F));
  CHECK(sums(16, 17) == std::pair(0.0F, 2.0F));
  CHECK(sums(16, 48) == std::pair(2.0F, 0.0F));
  CHECK(sums(32, 64) == std::pair(0.0F, 0.0F));
}

TEST_CASE("math: a sum follows the order that it is given") {
  // As above: the ones at 1 and 3 must meet before either meets 2^24.
  const auto sum = [](detail::SumOrder order) {
    const auto term = [](int64_t i) { return i == 0 ? 0x1p24F : (i == 1 || i == 3 ? 1.0F : 0.0F); };
    return detail::sum_in(order, 8, term) - 0x1p24F;
  };
  CHECK(sum({.lanes = 1, .group = 1, .long_row = 0}) == 0);
  CHECK(sum({.lanes = 2, .group = 1, .long_row = 0}) == 2);
  CHECK(sum({.lanes = 2, .group = 4, .long_row = 8}) == 0);
  CHECK(sum({.lanes = 2, .group = 4, .long_row = 9}) == 2);
}

TEST_CASE("math: a tensor core's step follows the order that it is given") {
  const auto step = [](int kept_bits, float c) {
    detail::TensorCore core = detail::tensor_core_of(DType::bf16);
    core.kept_bits = kept_bits;
    const float a[] = {1, -1, 0x1p-13F, 0x1p-24F, 0x1p-25F, 0x1p-26F};
    const float b[] = {1, 1, 1, 1, 1, 1};
    return detail::tensor_core::step(core, a, b, 6, c);
  };
  CHECK(step(25, 0) == 0x1p-13F + 0x1p-24F + 0x1p-25F);
  CHECK(step(24, 0) == 0x1p-13F + 0x1p-24F);
  CHECK(step(13, 0x1.8p-13F) == 0x1p-12F);
}

}  // namespace
}  // namespace lastbit::test
