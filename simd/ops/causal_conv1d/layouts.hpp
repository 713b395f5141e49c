#pragma once

// The convolution's tensors as grids, whose columns are always channels.

#include <algorithm>
#include <cstdint>

#include "simd/memory/lookahead.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Of a [B, T, D] tensor.
inline Grid token_grid(const Tensor& t, int64_t row, int64_t token, int64_t channel) {
  return grid_at(t, offset_of(t, row, token, channel), t.strides[1], t.strides[2]);
}
/// Of a [N, D, S] tensor.
inline Grid state_grid(const Tensor& t, int64_t slot, int64_t position, int64_t channel) {
  return grid_at(t, offset_of(t, slot, channel, position), t.strides[2], t.strides[1]);
}
/// Of a [W, D] tensor, or of a [D] one as a single row.
inline Grid parameter_grid(const Tensor& t, int64_t channel) {
  return grid_at(t, channel * t.step(), t.rank == 2 ? t.strides[0] : 0, t.step());
}

/// Over a rectangle of a [B, T, D] tensor from the given indices on, which may lie beyond it. It is
/// left open along the axis that is not dense.
inline Lookahead look_ahead(const Tensor& t, int64_t row, int64_t token, int64_t channel,
                            int64_t tokens, int64_t channels) {
  if (!t.present() || row >= t.shape[0] || token >= t.shape[1] || channel >= t.shape[2]) return {};
  const int64_t element = size_of(t.dtype);
  if (t.size() * element < least_prefetched_bytes()) return {};
  const Grid grid = token_grid(t, row, token, channel);
  const int64_t step = pair_lanes() * element;
  if (grid.step == 1) return {grid, std::min(channels, t.shape[2] - channel) * element, step};
  if (grid.row_step != 1) return {};
  return {grid.transposed(), std::min(tokens, t.shape[1] - token) * element, step};
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
