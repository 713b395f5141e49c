// Small sums whose results tell which rule of IEEE arithmetic a compiler or a runtime has broken.

#include "float_mode.hpp"
#include "lastbit/self_test.hpp"
#include "math/ieee.hpp"
#include "self_test/mismatch.hpp"

namespace lastbit {
namespace detail {
namespace {

struct Probe {
  const char* rule;
  float (*compute)(float a, float b, float c);
  uint32_t operands[3];
  uint32_t expected;
};

float sum(float a, float b, float /*c*/) { return a + b; }
float product(float a, float b, float /*c*/) { return a * b; }
float fused(float a, float b, float c) { return fma(a, b, c); }
float unfused(float a, float b, float c) { return a * b + c; }
float there_and_back(float a, float b, float /*c*/) { return (a + b) - b; }
float plus_zero(float a, float /*b*/, float /*c*/) { return a + 0.0F; }
float third(float a, float /*b*/, float /*c*/) { return a / 3.0F; }
float root(float a, float /*b*/, float /*c*/) { return sqrt(a); }
float finds_nan(float a, float b, float /*c*/) { return is_nan(a - b) ? 1.0F : 0.0F; }
float in_double(float a, float b, float /*c*/) {
  return static_cast<float>(static_cast<double>(a) * 0x1.00000001p0 - static_cast<double>(b));
}

constexpr uint32_t kOne = 0x3F800000;
constexpr Probe kProbes[] = {
    {"a tie rounds down to even", sum, {kOne, 0x33800000}, kOne},
    {"a tie rounds up to even", sum, {kOne + 1, 0x33800000}, kOne + 2},
    {"subnormal results are not flushed", product, {0x00800000, 0x3F000000}, 0x00400000},
    {"subnormal operands are not flushed", product, {0x00000001, 0x4B800000}, 0x01000000},
    {"subnormal sums are not flushed", sum, {0x00000001, 0x00000002}, 0x00000003},
    {"a * b + c is not contracted", unfused, {0x3F800800, 0x3F800800, 0xBF800000}, 0x3A000000},
    {"fma is fused", fused, {0x3F800800, 0x3F800800, 0xBF800000}, 0x3A000400},
    {"fma rounds once", fused, {0x97000800, 0x1CFFF001, 0x00010002}, 0x00010001},
    {"sums are not reassociated", there_and_back, {0x3FA00000, 0x4B400000}, kOne},
    {"zeros have signs", plus_zero, {kSignBit}, 0},
    {"division is exact", third, {0x40A00000}, 0x3FD55555},
    {"square roots are exact", root, {0x40000000}, 0x3FB504F3},
    {"NaNs are detected", finds_nan, {kInfinityBits, kInfinityBits}, kOne},
    {"doubles have 53 bits", in_double, {kOne, kOne}, 0x2F800000},
};

}  // namespace
}  // namespace detail

Status self_test_arithmetic() {
  using detail::from_bits;
  const detail::FloatMode mode;
  for (const detail::Probe& probe : detail::kProbes) {
    // Volatile, so that the processor does the arithmetic and not the compiler.
    const volatile uint32_t* operands = probe.operands;
    const uint32_t got = detail::to_bits(
        probe.compute(from_bits(operands[0]), from_bits(operands[1]), from_bits(operands[2])));
    if (got != probe.expected)
      return detail::mismatch("arithmetic", probe.rule, probe.expected, got);
  }
  return {};
}

}  // namespace lastbit
