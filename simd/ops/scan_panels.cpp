#include "simd/ops/scan_panels.hpp"

#include <algorithm>

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// NaNs become canonical.
HWY_NOINLINE void copy_transposed(const float* from, int64_t from_stride, float* to,
                                  int64_t to_stride) {
  transpose_square([&](int64_t i) HWY_ATTR { return hn::LoadU(df, from + i * from_stride); },
                   [&](int64_t j, VF v)
                       HWY_ATTR { hn::StoreU(canonical(v), df, to + j * to_stride); });
}

/// Calls body(square, offset in the buffer) for the squares of a transposed panel.
template <class Body>
void for_each_square(const Rows& columns, const Body& body) {
  for (int64_t column = 0; column < columns.count; column += lanes()) {
    for (int64_t row = 0; row < columns.width; row += lanes()) {
      body(Rows{columns[column] + row, columns.stride, std::min(lanes(), columns.count - column),
                std::min(lanes(), columns.width - row)},
           row * block() + column);
    }
  }
}

bool is_whole_f32(const Rows& square) {
  return square.first.dtype == DType::f32 && square.count == lanes() && square.width == lanes();
}

}  // namespace

StatePanels::StatePanels(const Tensor& state, int row_axis, int64_t rows)
    : state_(state),
      rows_(rows),
      columns_(state.shape[5 - row_axis]),
      row_stride_(state.strides[row_axis]),
      column_stride_(state.strides[5 - row_axis]),
      transposed_(row_stride_ == 1 && column_stride_ != 1),
      viewable_(holds_working_state(state) && column_stride_ == 1) {}

Rows StatePanels::rows_at(const PanelIndex& at) const {
  const int64_t offset = offset_of(state_, at.slot, at.head) + at.column * column_stride_;
  const int64_t columns = std::min(block(), columns_ - at.column);
  if (transposed_) return {run_at(state_, offset, 1), column_stride_, columns, rows_};
  return {run_at(state_, offset, column_stride_), row_stride_, rows_, columns};
}

Panel StatePanels::view(const PanelIndex& at) const {
  const Rows rows = rows_at(at);
  return {static_cast<float*>(rows.first.data), rows.stride};
}

void StatePanels::read(const PanelIndex& at, float* buffer) const {
  // Columns that pad the panel are computed on too, and must not hold slow subnormals.
  if (!state_.present() || at.column + block() > columns_) fill_zeros(buffer, rows_ * block());
  if (!state_.present()) return;
  if (!transposed_) return load_rows(rows_at(at), buffer, block());
  for_each_square(rows_at(at), [&](const Rows& square, int64_t offset) HWY_ATTR {
    if (is_whole_f32(square)) {
      copy_transposed(static_cast<const float*>(square.first.data), square.stride, buffer + offset,
                      block());
      return;
    }
    HWY_ALIGN float widened[kMaxLanes * kMaxBlock];
    load_rows(square, widened, block());
    fill_zeros(widened + square.count * block(), (lanes() - square.count) * block());
    copy_transposed(widened, block(), buffer + offset, block());
  });
}

void StatePanels::write(const float* buffer, const PanelIndex& at) const {
  if (!state_.present()) return;
  if (!transposed_) return store_rows(buffer, block(), rows_at(at));
  for_each_square(rows_at(at), [&](const Rows& square, int64_t offset) HWY_ATTR {
    if (is_whole_f32(square)) {
      copy_transposed(buffer + offset, block(), static_cast<float*>(square.first.data),
                      square.stride);
      return;
    }
    HWY_ALIGN float turned[kMaxLanes * kMaxLanes];
    copy_transposed(buffer + offset, block(), turned, lanes());
    store_rows(turned, lanes(), square);
  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
