#pragma once

// The prefill of the scans whose state's elements never meet. A tile of them stays in registers
// through a whole chunk, while the runs of dot16 pass from tile to tile through the cache.

#include <cstdint>
#include <utility>

#include "simd/scan/sheets.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// A tile takes half of the registers.
inline constexpr int kTileRows = HWY_TARGET == HWY_AVX2 ? 4 : 8;

/// A sheet with its parts of the chunk's buffers.
struct SheetChunk {
  float* state;
  const float* q;
  const float* k;
  const float* v;
  const float* decay;
  float* runs;
  float* y;
  int64_t tokens;
  int64_t key_pitch;
  int64_t value_pitch;
};

/// Takes the vectors `kVector` of the sheet, counted from `row` on, through the chunk. They live in
/// a parameter pack, since vectors of unknown size cannot form an array.
template <class Update, int... kVector>
HWY_INLINE void scan_tile(SheetChunk c, int64_t row, bool begins_run, bool ends_run, Pacer& pacer,
                          std::integer_sequence<int, kVector...> /*vectors*/) {
  float* const state = c.state + row * pair_lanes();
  constexpr int64_t kVectors = sizeof...(kVector);
  for (int64_t i = 0; i < kVectors * lanes(); i += kLineFloats) {
    prefetch(state + i, 4 * kVectors * lanes());  // The next tile.
  }
  c.q += row;
  c.k += row;
  const auto scan = [&](auto... s) HWY_ATTR {
    int64_t countdown = 1;
    for (int64_t t = 0; t < c.tokens; ++t) {
      pacer.step(countdown);
      const VF decay = splat(c.decay[t]);
      const VF v_a = hn::Load(df, c.v);
      const VF v_b = hn::Load(df, c.v + lanes());
      VF run_a = hn::Zero(df);
      VF run_b = hn::Zero(df);
      if (!begins_run) load_pair<DType::f32>(c.runs, run_a, run_b);
      const auto step = [&](VF& element, int n, VF v, VF& run) HWY_ATTR {
        element = Update::next(element, v, splat(c.k[n]), decay);
        run = hn::MulAdd(element, splat(c.q[n]), run);
      };
      ((kVector % 2 == 0 ? step(s, kVector / 2, v_a, run_a) : step(s, kVector / 2, v_b, run_b)),
       ...);
      if (ends_run) {
        run_a = hn::Add(hn::Load(df, c.y), run_a);
        run_b = hn::Add(hn::Load(df, c.y + lanes()), run_b);
      }
      store_pair<DType::f32, true>(run_a, run_b, ends_run ? c.y : c.runs);
      c.q += c.key_pitch;
      c.k += c.key_pitch;
      c.v += c.value_pitch;
      c.y += c.value_pitch;
      c.runs += pair_lanes();
    }
    (hn::Store(s, df, state + kVector * lanes()), ...);
  };
  scan(hn::Load(df, state + kVector * lanes())...);
}

/// Adds S q to `y` for each token, after S = Update::next(S, v, k, decay).
template <class Update>
HWY_NOINLINE HWY_FLATTEN void scan_tiles(const SheetChunk& chunk, int64_t rows, Pacer& pacer) {
  constexpr auto kTile = std::make_integer_sequence<int, 2 * kTileRows>();
  int64_t row = 0;
  for (; row + kDotRun <= rows; row += kDotRun) {
    scan_tile<Update>(chunk, row, true, false, pacer, kTile);
#pragma GCC unroll 1
    for (int64_t i = kTileRows; i + kTileRows < kDotRun; i += kTileRows) {
      scan_tile<Update>(chunk, row + i, false, false, pacer, kTile);
    }
    scan_tile<Update>(chunk, row + kDotRun - kTileRows, false, true, pacer, kTile);
  }
  for (; row < rows; ++row) {
    scan_tile<Update>(chunk, row, row % kDotRun == 0, row + 1 == rows, pacer,
                      std::integer_sequence<int, 0, 1>());
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
