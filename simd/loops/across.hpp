#pragma once

// Reductions of short or transposed rows. A group's rows are transposed into a tile, so that lanes
// run across the rows and each step of a row's order is one plain vector operation.

#include <algorithm>
#include <cstdint>

#include "simd/memory/grid.hpp"

namespace lastbit::detail::simd {

/// The rows of a tile, which are the elements from one of its columns to the next.
inline constexpr int64_t kAcross = kMaxPairLanes;
/// Fewer rows would leave most lanes idle.
inline constexpr int64_t kFewestAcross = 12;
/// A longer tile would overflow the caches.
inline constexpr int64_t kLongestAcross = 8193;

/// Whether the rows of `x`, which has at least two axes, are best reduced so. They are short below
/// `long_row`.
inline bool suits_across(const Tensor& x, int64_t width, int64_t long_row) {
  const bool transposed = x.step() != 1 && x.strides[x.rank - 2] == 1;
  return width > 0 && width < (transposed ? kLongestAcross : long_row) &&
         x.shape[x.rank - 2] >= kFewestAcross;
}

inline Grid across_grid(void* tile, DType dtype) { return {tile, dtype, 1, kAcross}; }

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// The order of the scalar `halve` on `size` entries, of which only the first `present` hold
/// anything: join(lower, upper) for each lower one that does.
template <class Join>
HWY_INLINE void halve_present(int64_t size, int64_t present, const Join& join) {
  for (int64_t half = size / 2; half > 0; half /= 2) {
    for (int64_t j = 0; j < std::min(half, present); ++j) join(j, j + half);
  }
}

/// The same for pairs, none of them -0, into the first.
HWY_INLINE void halve_pairs(float* pairs, int64_t size, int64_t present) {
  for (int64_t half = size / 2; half > 0; present = std::min(present, half), half /= 2) {
    for (int64_t i = 0; i < (present - half) * pair_lanes(); i += lanes()) {
      hn::Store(hn::Add(hn::Load(df, pairs + i), hn::Load(df, pairs + half * pair_lanes() + i)), df,
                pairs + i);
    }
  }
}

/// Stores a pair of `kOrder` in the order of its elements.
template <DType kOrder>
HWY_INLINE void store_in_order(VF a, VF b, float* to) {
  kOrder == DType::bf16 ? hn::StoreInterleaved2(a, b, df, to)
                        : store_pair<DType::f32, true>(a, b, to);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
