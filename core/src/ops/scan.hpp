#pragma once

// What the scans share: their sequences, their grouped heads and their working state.

#include <cstdint>

#include "element.hpp"
#include "lastbit/tensor.hpp"
#include "launch.hpp"
#include "ops/serving.hpp"

namespace lastbit::detail {

/// Here and below, `values` is [B, T, heads, width].
constexpr int64_t sequence_count(const Tensor& cu_seqlens, const Tensor& values) {
  return cu_seqlens.present() ? cu_seqlens.shape[0] - 1 : values.shape[0];
}

/// The updates of state elements that one head of an average sequence takes, counting its loading.
constexpr int64_t head_work(const Tensor& cu_seqlens, const Tensor& values, int64_t key_width) {
  const int64_t sequences = cu_seqlens.present() ? sequence_count(cu_seqlens, values) : 1;
  const int64_t tokens = values.shape[1] / (sequences > 0 ? sequences : 1);
  return saturating_product(tokens + 1, saturating_product(key_width + 1, values.width() + 1));
}

/// The reference's loop: scan(leg, head, scratch) for each leg of each head of each sequence. It
/// writes the zeros of padding itself.
template <class Scan>
void scan_each_head(const Launch& launch, const Serving& serving, const Tensor& cu_seqlens,
                    const Tensor& y, int64_t key_width, const Scan& scan) {
  const int64_t heads = y.shape[2];
  const auto one = [&](int64_t index, int64_t head, int worker) {
    for (int64_t round = 0; round < serving.rounds(y.shape[1]); ++round) {
      const Leg leg = serving.leg(index, sequence_at(cu_seqlens, y.shape[1], index), round);
      if (!leg.is_padding()) scan(leg, head, launch.worker_scratch(worker));
      for (int64_t t = leg.begin; leg.is_padding() && t < leg.end; ++t) {
        for (int64_t j = 0; j < y.width(); ++j) put(0.0F, y, leg.batch, t, head, j);
      }
    }
  };
  for_each_range(launch, sequence_count(cu_seqlens, y) * heads,
                 head_work(cu_seqlens, y, key_width) * kScalarCost,
                 [&](int64_t begin, int64_t end, int worker) {
                   for (int64_t i = begin; i < end; ++i) one(i / heads, i % heads, worker);
                 });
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

  /// An absent state, or a negative slot, reads as zeros. An absent state is not written.
  void read(const Tensor& state, int64_t slot, int64_t head) const {
    for_each([&](float& s, int64_t row, int64_t column) {
      s = state.present() && slot >= 0 ? get(state, slot, head, row, column) : 0.0F;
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
