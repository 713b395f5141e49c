// What the processor has: which of this build's targets and their extensions, and how much cache.

#include "processor.hpp"

#include "backends.hpp"
#include "lastbit/names.hpp"
#include "tuning.hpp"

#if LASTBIT_WITH_HEAP && defined(__linux__)
#include <unistd.h>
#endif
#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace lastbit::detail::simd {
namespace {

#ifdef __x86_64__
constexpr bool has_all(unsigned word, unsigned bits) { return (word & bits) == bits; }

/// The compilers' __builtin_cpu_supports needs a runtime library that not every linker brings.
bool x86_has(Target target) {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  if (__get_cpuid(1, &eax, &ebx, &ecx, &edx) == 0 ||
      !has_all(ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C) ||
      __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0 ||
      !has_all(ebx, bit_AVX2 | bit_BMI | bit_BMI2)) {
    return false;
  }
  // The registers that the operating system saves.
  constexpr unsigned kYmm = 0x06;
  constexpr unsigned kZmm = 0xE6;
  unsigned saved = 0;
  asm volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
  if (target == Target::avx2) return has_all(saved, kYmm);
  return has_all(saved, kZmm) &&
         has_all(ebx, bit_AVX512F | bit_AVX512CD | bit_AVX512VL | bit_AVX512DQ | bit_AVX512BW);
}
#endif

bool processor_has(Target target) {
#if defined(__x86_64__)
  return x86_has(target);
#elif defined(__aarch64__) && defined(__linux__)
  constexpr unsigned long kSve = 1UL << 22;
  return target == Target::neon || (getauxval(AT_HWCAP) & kSve) != 0;
#elif defined(__riscv) && defined(__linux__)
  return target == Target::rvv && (getauxval(AT_HWCAP) & (1UL << ('V' - 'A'))) != 0;
#else
  return target == Target::neon;
#endif
}

/// Given that it has the extension's target.
bool processor_has([[maybe_unused]] Extension extension) {
#if defined(__x86_64__)
  const bool is_wide = extension == Extension::avx512_vnni;
  unsigned eax = 0;
  unsigned ecx = 0;
  unsigned unused = 0;
  __get_cpuid_count(7, is_wide ? 0 : 1, &eax, &unused, &ecx, &unused);
  return is_wide ? has_all(ecx, bit_AVX512VNNI) : has_all(eax, 1U << 4);
#elif defined(__aarch64__) && defined(__linux__)
  return extension == Extension::dotprod ? (getauxval(AT_HWCAP) & 1UL << 20) != 0
                                         : (getauxval(AT_HWCAP2) & 1UL << 13) != 0;
#elif defined(__APPLE__)
  int has = 0;
  size_t size = sizeof has;
  sysctlbyname(extension == Extension::dotprod ? "hw.optional.arm.FEAT_DotProd"
                                               : "hw.optional.arm.FEAT_I8MM",
               &has, &size, nullptr, 0);
  return has != 0;
#else
  return false;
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

bool has_fast_bf16_pairs() {
#ifdef __x86_64__
  static const bool kHas = [] {
    unsigned features = 0;
    unsigned maker = 0;
    unsigned unused = 0;
    __get_cpuid(0, &unused, &maker, &unused, &unused);
    __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
    return maker == signature_AMD_ebx && has_all(features, 1U << 5);
  }();
  return kHas;
#else
  return false;
#endif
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

bool is_supported(Extension extension) {
  static const unsigned kSupported = [] {
    unsigned bits = 0;
    for (uint8_t index = 0; index < names(Extension{}).size(); ++index) {
      const Extension each{index};
      if (is_supported(target_of(each)) && processor_has(each)) bits |= 1U << index;
    }
    return bits;
  }();
  return target_of(extension) != Target::best &&
         ((kSupported >> static_cast<unsigned>(extension)) & 1) != 0;
}

}  // namespace lastbit::detail::simd
