// What the processor has: which of this build's targets, and how much cache.

#include "backends.hpp"
#include "tuning.hpp"

#if LASTBIT_WITH_HEAP && defined(__linux__)
#include <unistd.h>
#endif
#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

namespace lastbit::detail::simd {
namespace {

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

int64_t second_level_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const int64_t kReported = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (kReported > 0) return kReported;
#endif
  return int64_t{1} << 20;
}

bool is_supported(Target target) {
  static const unsigned kSupported = [] {
    unsigned bits = 0;
    for (const Target each : kTargets) {
      if (is_built(each) && processor_has(each)) bits |= 1U << static_cast<unsigned>(each);
    }
    return bits;
  }();
  return target <= Target::rvv && ((kSupported >> static_cast<unsigned>(target)) & 1) != 0;
}

}  // namespace lastbit::detail::simd
