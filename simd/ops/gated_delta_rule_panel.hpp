#pragma once

#include <cstdint>

#include "simd/ops/scan_panels.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Prepared tokens, at least one.
struct DeltaChunk {
  int64_t tokens;
  int64_t rows;  // Of the state: K.
  const float* q;
  const float* k;
  int64_t key_pitch;
  const float* decay;
  const float* beta;
  int64_t value_pitch;
};

/// Where a panel comes from and goes to. Either may be `work`.
struct PanelRoute {
  Panel from;
  Panel to;
  /// The panel's place in between, which stays in the first-level cache.
  float* work;
  /// As many bytes as a panel has are prefetched from this far beyond `from`.
  int64_t upcoming;
};

/// Takes a panel through the tokens, and replaces its columns of `values` by y. It takes a step of
/// the lookahead for each token but the first.
void scan_panel(const DeltaChunk& chunk, const PanelRoute& route, float* values,
                Lookahead& lookahead);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
