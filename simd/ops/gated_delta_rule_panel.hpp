#pragma once

#include <cstdint>

#include "simd/ops/scan_panels.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Prepared tokens, at least one. Rows of q and k are padded with zeros.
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

/// Takes a panel from `from` through the tokens to `to`, and replaces its columns of `values` by y.
/// In between it lives in `work`, which stays in the first-level cache.
void scan_panel(const DeltaChunk& chunk, Panel from, Panel to, const float* upcoming, float* values,
                float* work);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
