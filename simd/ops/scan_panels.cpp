#include "simd/ops/scan_panels.hpp"

#include <algorithm>
#include <cstdlib>

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

template <DType kType>
void load_dense_rows(Rows from, float* to, int64_t pitch) {
  for (int64_t row = 0; row < from.count; ++row, to += pitch) {
    const auto* source = static_cast<const Raw<kType>*>(from.first.data) + row * from.stride;
    int64_t i = 0;
    for (; i + block() <= from.width; i += block()) {
      hn::Store(load<kType>(source + i), df, to + i);
      hn::Store(load<kType>(source + i + lanes()), df, to + i + lanes());
    }
    if (i == from.width) continue;
    fill_zeros(to + i, block());
    for (; i < from.width; i += lanes()) {
      hn::Store(load_n<kType>(source + i, from.width - i), df, to + i);
    }
  }
}

template <DType kType>
void store_dense_rows(const float* from, int64_t pitch, Rows to) {
  for (int64_t row = 0; row < to.count; ++row, from += pitch) {
    auto* target = static_cast<Raw<kType>*>(to.first.data) + row * to.stride;
    int64_t i = 0;
    for (; i + block() <= to.width; i += block()) {
      VF a;
      VF b;
      load_pair<DType::f32, kType>(from + i, a, b);
      store_pair<kType>(a, b, target + i);
    }
    for (; i < to.width; i += lanes()) {
      store_n<kType>(hn::Load(df, from + i), target + i, to.width - i);
    }
  }
}

}  // namespace

void load_rows(const Rows& from, float* to, int64_t pitch) {
  if (from.first.step == 1) {
    with_dtype(from.first.dtype, [&](auto type) HWY_ATTR {
      load_dense_rows<decltype(type)::value>(from, to, pitch);
    });
    return;
  }
  for (int64_t row = 0; row < from.count; ++row, to += pitch) {
    if (from.width % block() != 0) fill_zeros(to + from.width / block() * block(), block());
    copy(from[row], {to, DType::f32}, from.width);
  }
}

void store_rows(const float* from, int64_t pitch, const Rows& to) {
  if (to.first.step == 1) {
    with_dtype(to.first.dtype, [&](auto type) HWY_ATTR {
      store_dense_rows<decltype(type)::value>(from, pitch, to);
    });
    return;
  }
  for (int64_t row = 0; row < to.count; ++row) store_floats(from + row * pitch, to[row], to.width);
}

StatePanels::StatePanels(const Tensor& state, int row_axis, float* buffer)
    : state_(state),
      buffer_(buffer),
      rows_(state.shape[row_axis]),
      columns_(state.shape[5 - row_axis]),
      row_stride_(state.strides[row_axis]),
      column_stride_(state.strides[5 - row_axis]),
      transposed_(row_stride_ == 1 && column_stride_ != 1),
      direct_(holds_working_state(state) && rows_ % 4 == 0 &&
              (transposed_ || column_stride_ == 1)) {}

Rows StatePanels::rows_at(const PanelIndex& at) const {
  const int64_t offset = offset_of(state_, at.slot, at.head) + at.column * column_stride_;
  const int64_t columns = std::min(block(), columns_ - at.column);
  if (transposed_) return {run_at(state_, offset, 1), column_stride_, columns, rows_};
  return {run_at(state_, offset, column_stride_), row_stride_, rows_, columns};
}

Panel StatePanels::target(const PanelIndex& at) const {
  if (!state_.present()) return {buffer_, 0};
  if (!is_direct(at)) return {buffer_, transposed_ ? padded(rows_) : block(), transposed_};
  const Rows rows = rows_at(at);
  return {static_cast<float*>(rows.first.data), rows.stride, transposed_};
}

Panel StatePanels::read(const PanelIndex& at) const {
  const Panel panel = target(at);
  if (!state_.present()) {
    fill_zeros(buffer_, block());
  } else if (!is_direct(at)) {
    const Rows rows = rows_at(at);
    load_rows(rows, buffer_, panel.stride);
    // What pads the panel is computed on too, and must not be a slow subnormal.
    const int64_t lines = transposed_ ? block() : round_up(rows_, 4);
    fill_zeros(buffer_ + rows.count * panel.stride, (lines - rows.count) * panel.stride);
  }
  return panel;
}

void StatePanels::commit(const PanelIndex& at) const {
  if (state_.present() && !is_direct(at)) store_rows(buffer_, target(at).stride, rows_at(at));
}

const float* StatePanels::upcoming(const PanelIndex& at) const {
  const bool dense = transposed_ ? column_stride_ == rows_ : row_stride_ == columns_;
  if (!is_direct(at) || !dense) return buffer_;
  // A transposed panel is one piece of memory; the others are spread over their whole head.
  PanelIndex next = at;
  if (transposed_ && at.column + 2 * block() <= columns_) {
    next.column += block();
  } else if (at.head + 1 < state_.shape[1]) {
    next = {at.slot, at.head + 1, transposed_ ? 0 : at.column};
  }
  return static_cast<const float*>(state_.data) + offset_of(state_, next.slot, next.head) +
         next.column * rows_;
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
