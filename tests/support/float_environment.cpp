#include "support/float_environment.hpp"

#include <bit>
#include <cstdint>

namespace lastbit::test {
namespace {

void start_flushing() {
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
  uint64_t fpcr = 0;
  asm volatile("mrs %0, fpcr" : "=r"(fpcr));
  asm volatile("msr fpcr, %0" : : "r"(fpcr | 0x01080000));
#endif
}

/// A different number for each rounding mode, with and without flushing.
int observe() {
  const volatile float one = 1.0F;
  const volatile float part = 0x1.8p-24F;
  const volatile float subnormal = 0x1p-140F;
  return (one + part > one ? 1 : 0) + (-one - part < -one ? 2 : 0) +
         (std::bit_cast<uint32_t>(subnormal * one) == 0 ? 4 : 0);
}

int enter(int rounding, bool flush, std::fenv_t& saved) {
  std::fegetenv(&saved);
  std::fesetround(rounding);
  if (flush) start_flushing();
  return observe();
}

}  // namespace

FloatEnvironment::FloatEnvironment(int rounding, bool flush)
    : behaviour_(enter(rounding, flush, saved_)) {}

bool FloatEnvironment::holds() const { return observe() == behaviour_; }

}  // namespace lastbit::test
