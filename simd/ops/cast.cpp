#include <algorithm>

#include "merge_rows.hpp"
#include "simd/memory/fp8.hpp"
#include "simd/memory/grid.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// The elements of a tile. It is a piece of one row, or of kMaxPairLanes rows that are transposed.
constexpr int64_t kArea = 4096;

/// Puts the dense axis of `y` last, and merges what can be merged. At least two axes are left.
void arrange(Tensor& x, Tensor& y) {
  for (int axis = 0; axis < y.rank; ++axis) {
    if (y.strides[axis] == 1 && y.shape[axis] > 1)
      x = x.transpose(axis, -1), y = y.transpose(axis, -1);
  }
  // With a further axis, the last one can be merged too.
  const bool has_room = x.rank < kMaxRank;
  if (has_room) x = x.unsqueeze(-1), y = y.unsqueeze(-1);
  merge_rows({&x, &y});
  if (has_room) x = x.select(-1, 0), y = y.select(-1, 0);
  while (x.rank < 2) x = x.unsqueeze(0), y = y.unsqueeze(0);
}

void cast_tile(Grid from, const Grid& to, int64_t rows, int64_t columns, bool saturate) {
  HWY_ALIGN uint16_t halves[kArea];
  HWY_ALIGN float floats[kArea];
  if (is_fp8(from.dtype)) {
    if (rows == 1) widen_fp8(from.row(0), halves, columns);
    for (int64_t i = 0; rows > 1 && i < columns; ++i) {
      widen_fp8(from.transposed().row(i), halves + i * rows, rows);
    }
    from = {halves, DType::f16, 1, rows};
  }
  if (from.dtype != DType::f32 || from.step != 1) {
    const Grid dense{floats, DType::f32, columns};
    copy_grid(from, dense, rows, columns);
    from = dense;
  }
  for (int64_t row = 0; row < rows; ++row) {
    const float* values = from.element<float>(row);
    is_fp8(to.dtype) ? narrow_to_fp8(values, to.row(row), columns, saturate)
                     : store_floats(values, to.row(row), columns);
  }
}

}  // namespace

void run(const CastArgs& args, const Launch& launch) {
  Tensor x = args.x;
  Tensor y = args.y;
  arrange(x, y);
  const int64_t neighbours = x.shape[x.rank - 2];
  const int64_t height = x.step() != 1 && x.strides[x.rank - 2] == 1 ? kMaxPairLanes : 1;
  const int64_t width = std::min(x.width(), kArea / height);
  const int64_t across = ceil_div(x.width(), width);
  const int64_t down = ceil_div(neighbours, height);
  const auto work = [&](int64_t item) HWY_ATTR {
    const int64_t column = item % across * width;
    const int64_t place = item / across % down * height;
    const int64_t row = item / across / down * neighbours + place;
    cast_tile(rows_at(x, row).at(0, column), rows_at(y, row).at(0, column),
              std::min(height, neighbours - place), std::min(width, x.width() - column),
              args.saturate);
  };
  for_each_index(launch, x.rows() / neighbours * down * across, 2 * height * width, work);
}

Scratch scratch(const CastArgs& /*args*/) { return {}; }

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
