#pragma once

#include "simd/memory/registers.hpp"
#include "simd/ops/quantized_matmul/parts.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// A pass takes its tile a *strip* of columns at a time, whose sums fit the registers. This calls
/// body(sums, column) for each, where sums[row * kVectors + vector] are the running sums.
template <int kRows, int kVectors, class Body>
HWY_INLINE void for_each_strip(const stored::Pass& pass, const Body& body) {
  for (int64_t column = 0; column < stored::kTileColumns; column += kVectors * lanes()) {
    with_registers<kRows * kVectors>(df, [&](auto& sums) LASTBIT_INLINED {
      const auto kept = [&](int i) LASTBIT_INLINED {
        return pass.sums + i / kVectors * stored::kTileColumns + column + i % kVectors * lanes();
      };
      if (!pass.is_first) {
        unrolled<kRows * kVectors>([&](int i)
                                       LASTBIT_INLINED { sums[i] = hn::LoadU(df, kept(i)); });
      }
      body(sums, column);
      unrolled<kRows * kVectors>([&](int i) LASTBIT_INLINED { hn::StoreU(sums[i], df, kept(i)); });
    });
  }
}

/// Makes a pass's requests, of which each strip of `kVectors` has its share.
template <int kVectors>
class Requests {
 public:
  explicit HWY_INLINE Requests(const stored::Ahead& ahead)
      : address_(ahead.address),
        bytes_(ceil_div(ahead.bytes * kVectors * lanes(), stored::kTileColumns)) {}

  /// Once for each group or run.
  HWY_INLINE void next() {
    prefetch<Cache::second>(address_);
    for (int64_t i = kCacheLine; i < bytes_; i += kCacheLine)
      prefetch<Cache::second>(address_ + static_cast<uintptr_t>(i));
    address_ += static_cast<uintptr_t>(bytes_);
  }

  /// The same within unrolled code, where GCC would otherwise make all of a block's requests at
  /// once, in any order, and leave memory idle for the rest of it.
  HWY_INLINE void next_in_place() {
    for (int64_t i = 0; i < bytes_; i += kCacheLine) {
      asm volatile("" : "+r"(address_));
      prefetch<Cache::second>(address_ + static_cast<uintptr_t>(i));
    }
    address_ += static_cast<uintptr_t>(bytes_);
  }

 private:
  uintptr_t address_;
  int64_t bytes_;
};

/// For float formats: calls add(run, first, k) for every `kStride`th term `first + k` of a pass,
/// where `run` has the records of the terms from `first` on.
template <int kRows, int kStride, class Requests, class Add>
HWY_INLINE void for_each_term(const stored::Pass& pass, Requests& requests, const Add& add) {
  using stored::kFloatRun;
  const auto* run = reinterpret_cast<const float*>(pass.records);
  int64_t first = 0;
  for (; first + kFloatRun <= pass.terms; first += kFloatRun, run += kRows * kFloatRun) {
    requests.next();
    unrolled<kFloatRun / kStride>([&](int64_t i) LASTBIT_INLINED { add(run, first, i * kStride); });
  }
  for (int64_t k = 0; first + k < pass.terms; k += kStride) add(run, first, k);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
