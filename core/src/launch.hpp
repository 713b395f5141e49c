#pragma once

// What a CPU kernel is given besides its arguments: a target, threads and scratch space.

#include <cstddef>
#include <cstdint>

#include "lastbit/context.hpp"

namespace lastbit::detail {

inline constexpr size_t kScratchAlignment = 64;

/// A kernel's need for scratch space, in bytes.
struct Scratch {
  uint64_t shared = 0;
  uint64_t per_worker = 0;
};

struct Launch {
  const Context& context;
  Target target = Target::best;  // Resolved, for SIMD kernels.
  int threads = 1;
  std::byte* shared_scratch = nullptr;  // This and each worker's part are 64-byte aligned.
  std::byte* first_worker_scratch = nullptr;
  size_t worker_scratch_bytes = 0;

  std::byte* worker_scratch(int worker) const {
    return first_worker_scratch + static_cast<size_t>(worker) * worker_scratch_bytes;
  }
  /// How many threads `count` items are worth, if one costs as much as copying `cost` elements.
  int workers_for(int64_t count, int64_t cost) const;
  /// Whether an output of this size should be written past the caches.
  bool streams(int64_t bytes) const { return bytes >= context.min_streaming_bytes; }
};

using RangeBody = void (*)(const void* state, int64_t begin, int64_t end, int worker);
void run_ranges(const Launch& launch, int64_t count, int64_t cost, int64_t grain, RangeBody body,
                const void* state);

/// As a grain: each worker gets one range, whose place depends only on the number of workers.
inline constexpr int64_t kOneRangeEach = INT64_MAX;

/// Cuts [0, count) into ranges and calls body(begin, end, worker) on them, in the default
/// floating-point mode. No range is empty, and a worker may get any number of them, one at a time.
/// `cost` is as in Launch::workers_for. A body that works best on `grain` items at a time is not
/// given fewer for the sake of balance.
template <class Body>
void for_each_range(const Launch& launch, int64_t count, int64_t cost, const Body& body,
                    int64_t grain = 1) {
  const RangeBody call = [](const void* state, int64_t begin, int64_t end, int worker) {
    (*static_cast<const Body*>(state))(begin, end, worker);
  };
  run_ranges(launch, count, cost, grain, call, &body);
}

/// Calls body(index) for every index below `count`.
template <class Body>
void for_each_index(const Launch& launch, int64_t count, int64_t cost, const Body& body) {
  for_each_range(launch, count, cost, [&](int64_t begin, int64_t end, int /*worker*/) {
    for (int64_t index = begin; index < end; ++index) body(index);
  });
}

/// What the scalar reference spends on an element, in copies of one.
inline constexpr int64_t kScalarCost = 32;

#if UINTPTR_MAX == UINT32_MAX
[[gnu::noinline]]  // Hundreds of bytes of code on a 32-bit processor.
#endif
inline bool
product_overflows(int64_t a, int64_t b, int64_t& product) {
  return __builtin_mul_overflow(a, b, &product);
}

/// For sizes and costs that broadcast inputs can make absurd. A few results may still be added.
constexpr int64_t saturating_product(int64_t first, int64_t second) {
  constexpr int64_t kLimit = int64_t{1} << 57;
  int64_t product = 0;
  return __builtin_mul_overflow(first, second, &product) || product > kLimit ? kLimit : product;
}

constexpr int64_t ceil_div(int64_t count, int64_t size) { return (count + size - 1) / size; }
constexpr int64_t round_up(int64_t count, int64_t size) { return ceil_div(count, size) * size; }

}  // namespace lastbit::detail
