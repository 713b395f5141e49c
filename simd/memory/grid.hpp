#pragma once

// Moving rectangles of elements between tensors of any strides and dense tiles.

#include <cstddef>
#include <cstdint>

#include "element.hpp"
#include "simd/memory/copy.hpp"

namespace lastbit::detail::simd {

/// The corner and the steps of a rectangle of elements. Its size is the user's to know.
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
  Run row(int64_t index) const { return {address(index * row_step), dtype, step}; }
  /// Of a grid of `T` whose step is 1.
  template <class T>
  T* element(int64_t row, int64_t column = 0) const {
    return static_cast<T*>(data) + row * row_step + column;
  }
  /// Wraps where an axis of length 1 has an absurd stride.
  uintptr_t row_step_bytes() const {
    return static_cast<uintptr_t>(row_step) * static_cast<uintptr_t>(size_of(dtype));
  }
  Grid transposed() const { return {data, dtype, step, row_step}; }
};

inline Grid grid_at(const Tensor& t, int64_t offset, int64_t row_step, int64_t step) {
  return {static_cast<std::byte*>(t.data) + offset * size_of(t.dtype), t.dtype, row_step, step};
}

/// The rows from `first` on, counted as in `row_offset`, of a tensor with at least two axes.
inline Grid rows_at(const Tensor& t, int64_t first) {
  if (t.width() == 0) return {t.data, t.dtype, 0};
  return grid_at(t, row_offset(t, first), t.strides[t.rank - 2], t.step());
}

/// Grids that lie evenly spaced.
struct Box {
  Grid grid;
  int64_t plane_step;

  Grid plane(int64_t index) const {
    return {grid.address(index * plane_step), grid.dtype, grid.row_step, grid.step};
  }
  /// With planes for rows, and rows for planes.
  Box swapped() const { return {{grid.data, grid.dtype, plane_step, grid.step}, grid.row_step}; }
};

inline Box dense_box(void* data, DType dtype, int64_t rows, int64_t columns) {
  return {{data, dtype, columns}, rows * columns};
}

/// Whether every row of a grid whose step is 1 begins a cache line, as streaming stores want.
inline bool is_aligned(const Grid& grid) {
  return (reinterpret_cast<uintptr_t>(grid.data) | grid.row_step_bytes()) % kCacheLine == 0;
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

/// The same for three axes, in as few grids as their steps allow.
void copy_box(Box from, Box to, int64_t planes, int64_t rows, int64_t columns, bool stream = false);

/// Widens whole pairs of a grid whose step is 1 into a dense tile. Each pair is left in the lane
/// order of the pairs of dtype `order`.
void widen_grid(const Grid& from, DType order, float* tile, int64_t rows, int64_t columns);
/// The reverse. `stream` is as in store_pair.
void narrow_grid(const float* tile, DType order, const Grid& to, int64_t rows, int64_t columns,
                 bool stream = false);

/// Widens rows of any width and step, in order, and fills each with +0 up to a multiple of
/// pair_lanes().
void load_rows(const Grid& from, float* to, int64_t pitch, int64_t rows, int64_t columns);
/// The reverse. NaNs become canonical.
void store_rows(const float* from, int64_t pitch, const Grid& to, int64_t rows, int64_t columns);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
