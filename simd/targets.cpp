// Which of the targets in this build the processor can run.

#include "backends.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

namespace lastbit::detail::simd {
namespace {

constexpr Target kBuilt[] = {LASTBIT_BUILT_TARGETS};

bool processor_has(Target target) {
#if defined(__x86_64__)
  __builtin_cpu_init();
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  const bool avx2 = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  if (target == Target::avx2) return avx2;
  return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
         __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512bw");
#elif defined(__aarch64__) && defined(__linux__)
  constexpr unsigned long kSve = 1UL << 22;
  return target == Target::neon || (getauxval(AT_HWCAP) & kSve) != 0;
#elif defined(__riscv) && defined(__linux__)
  return target == Target::rvv && (getauxval(AT_HWCAP) & (1UL << ('V' - 'A'))) != 0;
#else
  return target == Target::neon;
#endif
}

}  // namespace

bool is_supported(Target target) {
  static const unsigned kSupported = [] {
    unsigned bits = 0;
    for (const Target built : kBuilt) {
      if (processor_has(built)) bits |= 1U << static_cast<unsigned>(built);
    }
    return bits;
  }();
  return target <= Target::rvv && ((kSupported >> static_cast<unsigned>(target)) & 1) != 0;
}

}  // namespace lastbit::detail::simd
