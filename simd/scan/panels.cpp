#include "simd/scan/panels.hpp"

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

/// A square of a transposed panel as it lies in memory: its rows are the panel's columns.
struct Square {
  Grid grid;
  int64_t rows;
  int64_t columns;

  bool is_whole_f32() const {
    return grid.dtype == DType::f32 && rows == lanes() && columns == lanes();
  }
};

/// Calls body(square, offset in the buffer).
template <class Body>
void for_each_square(const Grid& panel, int64_t rows, int64_t columns, const Body& body) {
  for (int64_t column = 0; column < columns; column += lanes()) {
    for (int64_t row = 0; row < rows; row += lanes()) {
      body(Square{panel.at(row, column).transposed(), std::min(lanes(), columns - column),
                  std::min(lanes(), rows - row)},
           row * block() + column);
    }
  }
}

}  // namespace

void clear_share(const Tensor& y, const Share& share) {
  HWY_ALIGN const float zeros[kMaxBlock] = {};
  const int64_t head_panels = ceil_div(y.width(), block());
  for (int64_t panel = share.begin; panel < share.end; ++panel) {
    const int64_t column = panel % head_panels * block();
    store_rows(zeros, 0, token_rows(y, share.leg, panel / head_panels, column), share.leg.length(),
               std::min(block(), y.width() - column));
  }
}

StatePanels::StatePanels(const Tensor& state, int row_axis, int64_t rows)
    : state_(state),
      rows_(rows),
      columns_(state.shape[5 - row_axis]),
      row_stride_(state.strides[row_axis]),
      column_stride_(state.strides[5 - row_axis]),
      transposed_(row_stride_ == 1 && column_stride_ != 1),
      viewable_(holds_working_state(state) && column_stride_ == 1) {}

void StatePanels::read(const PanelIndex& at, float* buffer) const {
  // Columns that pad the panel are computed on too, and must not hold slow subnormals.
  const bool is_fresh = !state_.present() || at.slot < 0;
  if (is_fresh || at.column + block() > columns_) fill_zeros(buffer, rows_ * block());
  if (is_fresh) return;
  if (!transposed_) return load_rows(view(at), buffer, block(), rows_, columns_at(at));
  for_each_square(view(at), rows_, columns_at(at),
                  [&](const Square& square, int64_t offset) HWY_ATTR {
                    if (square.is_whole_f32()) {
                      copy_transposed(square.grid.element<float>(0), square.grid.row_step,
                                      buffer + offset, block());
                      return;
                    }
                    HWY_ALIGN float widened[kMaxLanes * kMaxBlock];
                    load_rows(square.grid, widened, block(), square.rows, square.columns);
                    fill_zeros(widened + square.rows * block(), (lanes() - square.rows) * block());
                    copy_transposed(widened, block(), buffer + offset, block());
                  });
}

void StatePanels::write(const float* buffer, const PanelIndex& at) const {
  if (!state_.present()) return;
  if (!transposed_) return store_rows(buffer, block(), view(at), rows_, columns_at(at));
  for_each_square(view(at), rows_, columns_at(at),
                  [&](const Square& square, int64_t offset) HWY_ATTR {
                    if (square.is_whole_f32()) {
                      copy_transposed(buffer + offset, block(), square.grid.element<float>(0),
                                      square.grid.row_step);
                      return;
                    }
                    HWY_ALIGN float turned[kMaxLanes * kMaxLanes];
                    copy_transposed(buffer + offset, block(), turned, lanes());
                    store_rows(turned, lanes(), square.grid, square.rows, square.columns);
                  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
