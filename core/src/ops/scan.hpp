#pragma once

// What the two scans share: their sequences, their grouped heads and their working state.

#include <cstdint>

#include "element.hpp"
#include "lastbit/tensor.hpp"
#include "launch.hpp"

namespace lastbit::detail {

/// The tokens [begin, end) of one row of the batch.
struct Sequence {
  int64_t batch;
  int64_t begin;
  int64_t end;

  constexpr int64_t length() const { return end - begin; }
  constexpr bool empty() const { return begin == end; }
};

/// Here and below, `values` is [B, T, heads, width].
constexpr int64_t sequence_count(const Tensor& cu_seqlens, const Tensor& values) {
  return cu_seqlens.present() ? cu_seqlens.shape[0] - 1 : values.shape[0];
}

inline Sequence sequence_at(const Tensor& cu_seqlens, const Tensor& values, int64_t index) {
  if (!cu_seqlens.present()) return {index, 0, values.shape[1]};
  return {0, get_index(cu_seqlens, index), get_index(cu_seqlens, index + 1)};
}

/// The updates of state elements that one head of an average sequence takes, counting its loading.
constexpr int64_t head_work(const Tensor& cu_seqlens, const Tensor& values, int64_t key_width) {
  const int64_t sequences = cu_seqlens.present() ? sequence_count(cu_seqlens, values) : 1;
  const int64_t tokens = values.shape[1] / (sequences > 0 ? sequences : 1);
  return saturating_product(tokens + 1, saturating_product(key_width + 1, values.width() + 1));
}

/// Whether a final state can hold the state while the scan runs.
constexpr bool holds_working_state(const Tensor& state) {
  return state.present() && state.dtype == DType::f32;
}

/// One head's state in float32: in the final state if that can hold it, else in scratch space.
class WorkingState {
 public:
  WorkingState(const Tensor& final_state, int64_t slot, int64_t head, int64_t rows, int64_t columns,
               float* scratch)
      : data_(scratch), rows_(rows), columns_(columns), row_stride_(columns) {
    if (!holds_working_state(final_state) || final_state.size() == 0) return;
    data_ = static_cast<float*>(final_state.data) + offset_of(final_state, slot, head);
    row_stride_ = final_state.strides[2];
    column_stride_ = final_state.strides[3];
  }

  float& operator()(int64_t row, int64_t column) const {
    return data_[row * row_stride_ + column * column_stride_];
  }

  /// Calls visit(element, row, column).
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t column = 0; column < columns_; ++column) {
        visit((*this)(row, column), row, column);
      }
    }
  }

  /// An absent state reads as zeros, and is not written.
  void read(const Tensor& state, int64_t slot, int64_t head) const {
    for_each([&](float& s, int64_t row, int64_t column) {
      s = state.present() ? get(state, slot, head, row, column) : 0.0F;
    });
  }
  void write(const Tensor& state, int64_t slot, int64_t head) const {
    if (!state.present()) return;
    for_each([&](float s, int64_t row, int64_t column) { put(s, state, slot, head, row, column); });
  }

 private:
  float* data_;
  int64_t rows_;
  int64_t columns_;
  int64_t row_stride_;
  int64_t column_stride_ = 1;
};

}  // namespace lastbit::detail
