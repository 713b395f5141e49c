#pragma once

// What keeps memory and the arithmetic units busy at once in the convolution's loops over tiles.

#include <algorithm>
#include <cstdint>

#include "simd/memory/lookahead.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// What `begin` leaves for `end` fits a ring of this size, even if it works a piece at a time.
inline constexpr int64_t kRing = 2 * kMathPiece;
static_assert(kLagPairs * kMaxPairLanes <= kMathPiece);

HWY_INLINE int64_t in_ring(int64_t i) { return i & (kRing - 1); }

/// Calls begin(i), and a little later end(i, row, column), for each pair of a dense tile. Two
/// short chains of dependent operations fill the processor's pipes where one long chain cannot.
template <DType kType, class Begin, class End>
HWY_INLINE void pipeline(int64_t rows, int64_t columns, Lookahead& lookahead, const Begin& begin,
                         const End& end) {
  Lookahead ahead = lookahead;
  const int64_t count = rows * columns;
  const int64_t lag = kLagPairs * pair_lanes();
  for (int64_t i = 0; i < std::min(lag, count); i += pair_lanes()) begin(i);
  for (int64_t row = 0, i = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += pair_lanes(), i += pair_lanes()) {
      ahead.step<sizeof(Raw<kType>)>();
      if (HWY_LIKELY(i < count - lag)) begin(i + lag);
      end(i, row, column);
    }
  }
  lookahead = ahead;
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
