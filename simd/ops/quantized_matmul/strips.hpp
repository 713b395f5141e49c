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

/// One row takes whole panels at a time, so that it reads each line once.
inline constexpr int kOneRowVectors = hn::MaxLanes(DF()) == 4 ? 4 : 2;

/// The requests of one strip: the strips of a pass each make their share.
template <int kVectors>
HWY_INLINE stored::Ahead ahead_of_strips(const stored::Pass& pass) {
  stored::Ahead ahead = pass.ahead;
  ahead.bytes = ceil_div(ahead.bytes * kVectors * lanes(), stored::kTileColumns);
  return ahead;
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
