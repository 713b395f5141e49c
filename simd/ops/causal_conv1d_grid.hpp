#pragma once

// Moving rectangles of elements between tensors of any strides and dense tiles.

#include <cstddef>
#include <cstdint>

#include "element.hpp"
#include "simd/vectors.hpp"

namespace lastbit::detail::simd {

/// Its columns are channels, and its rows are tokens, taps or the positions of a state.
struct Grid {
  void* data;
  DType dtype;
  int64_t row_step;
  int64_t step = 1;

  void* address(int64_t offset) const {
    return static_cast<std::byte*>(data) + offset * size_of(dtype);
  }
  Grid at(int64_t row, int64_t column = 0) const {
    return {address(row * row_step + column * step), dtype, row_step, step};
  }
  Grid transposed() const { return {data, dtype, step, row_step}; }
};

inline Grid grid_at(const Tensor& t, int64_t offset, int64_t row_step, int64_t step) {
  return {static_cast<std::byte*>(t.data) + offset * size_of(t.dtype), t.dtype, row_step, step};
}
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

/// The most elements in a tile, its history and look-ahead aside.
inline constexpr int64_t kTileArea = 4096;

/// Whether every row of a grid whose step is 1 begins a cache line, as streaming stores want.
inline bool is_aligned(const Grid& grid) {
  const auto row_bytes =
      static_cast<uintptr_t>(grid.row_step) * static_cast<uintptr_t>(size_of(grid.dtype));
  return (reinterpret_cast<uintptr_t>(grid.data) | row_bytes) % kCacheLine == 0;
}

/// Rows that are at most this short move fastest all together, where they lie back to back.
inline constexpr int64_t kMaxInterleaved = 4;

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Moves bits if the dtypes agree, and converts otherwise. The grids do not overlap. `stream`
/// allows it to write past the caches.
void copy_grid(const Grid& from, const Grid& to, int64_t rows, int64_t columns,
               bool stream = false);

/// Widens whole blocks of a grid whose step is 1 into a dense tile. Each block is left in the lane
/// order of the pairs of dtype `order`.
void widen_grid(const Grid& from, DType order, float* tile, int64_t rows, int64_t columns);
/// The reverse. `stream` is as in store_pair.
void narrow_grid(const float* tile, DType order, const Grid& to, int64_t rows, int64_t columns,
                 bool stream = false);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
