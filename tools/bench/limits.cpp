#include "limits.hpp"

#include <cstring>
#include <utility>
#include <vector>

#include "memory.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#define LASTBIT_VECTOR_REGISTER "+x"
#elif defined(__aarch64__)
#define LASTBIT_VECTOR_REGISTER "+w"
#else
#define LASTBIT_VECTOR_REGISTER "+g"
#endif

namespace lastbit::bench {
namespace {

constexpr size_t kLine = 64;

void copy_with_memcpy(std::byte* to, const std::byte* from, size_t bytes) {
  std::memcpy(to, from, bytes);
}

/// Enough independent chains to hide the latency of every pipe, within 16 registers.
constexpr int kChains = 14;

/// The empty assembly statement keeps a chain in its register, and its work from being dropped.
#define LASTBIT_DEFINE_PEAK(name, kLanes, ...)                                                 \
  template <Mix kMix>                                                                          \
  __VA_ARGS__ void name(double lane_operations) {                                              \
    using Vector __attribute__((vector_size(4 * (kLanes)))) = float;                           \
    Vector half = Vector{} + 0.5F;                                                             \
    asm volatile("" : LASTBIT_VECTOR_REGISTER(half));                                          \
    Vector chains[kChains] = {};                                                               \
    for (auto steps = static_cast<int64_t>(lane_operations / (kChains * (kLanes))); steps > 0; \
         --steps) {                                                                            \
      _Pragma("GCC unroll 16") for (int chain = 0; chain < kChains; ++chain) {                 \
        const bool adds = kMix == Mix::fma_and_add && chain % 2 == 1;                          \
        Vector value = adds ? chains[chain] + half : chains[chain] * half + half;              \
        asm volatile("" : LASTBIT_VECTOR_REGISTER(value));                                     \
        chains[chain] = value;                                                                 \
      }                                                                                        \
    }                                                                                          \
  }

LASTBIT_DEFINE_PEAK(peak_128, 4, )

#ifdef __x86_64__
LASTBIT_DEFINE_PEAK(peak_avx2, 8, __attribute__((target("avx2,fma"))))
LASTBIT_DEFINE_PEAK(peak_avx512, 16, __attribute__((target("avx512f"))))

__attribute__((target("avx"))) void stream_256(std::byte* to, const std::byte* from, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += kLine) {
    const auto* source = reinterpret_cast<const __m256i*>(from + offset);
    auto* destination = reinterpret_cast<__m256i*>(to + offset);
    _mm256_stream_si256(destination, _mm256_load_si256(source));
    _mm256_stream_si256(destination + 1, _mm256_load_si256(source + 1));
  }
  _mm_sfence();
}

__attribute__((target("avx512f"))) void stream_512(std::byte* to, const std::byte* from,
                                                   size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += kLine) {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to + offset), _mm512_load_si512(from + offset));
  }
  _mm_sfence();
}
#endif

template <Mix kMix>
void peak([[maybe_unused]] Target target, double lane_operations) {
#ifdef __x86_64__
  if (target == Target::avx512) return peak_avx512<kMix>(lane_operations);
  if (target == Target::avx2) return peak_avx2<kMix>(lane_operations);
#endif
  peak_128<kMix>(lane_operations);
}

}  // namespace

std::span<const Copy> plain_copies() {
  static const std::vector<Copy> copies = [] {
    std::vector<Copy> found{copy_with_memcpy};
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx")) found.push_back(stream_256);
    if (__builtin_cpu_supports("avx512f")) found.push_back(stream_512);
#endif
    return found;
  }();
  return copies;
}

void copy_on_threads(Copy copy, std::byte* to, const std::byte* from, size_t bytes, int threads) {
  const auto start = [&](int thread) {
    return bytes / kLine * static_cast<size_t>(thread) / static_cast<size_t>(threads) * kLine;
  };
  on_threads(threads, [&](int thread) {
    copy(to + start(thread), from + start(thread), start(thread + 1) - start(thread));
  });
}

void run_at_peak(Mix mix, double lane_operations, Target target, int threads) {
  if (target == Target::best) target = best_target();
  const auto run = mix == Mix::fma_only ? peak<Mix::fma_only> : peak<Mix::fma_and_add>;
  on_threads(threads, [&](int) { run(target, lane_operations / threads); });
}

}  // namespace lastbit::bench
