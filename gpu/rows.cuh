#pragma once

// Kernels in which each thread has one pack, at the same place in several tensors of one shape.

#include <cstdint>
#include <initializer_list>

#include "gpu/pack.cuh"

namespace lastbit::detail::gpu {

struct Place {
  int64_t row;
  int64_t column;
};

/// The packs of a shape, in row-major order.
struct Rows {
  int64_t packs;
  Divisor packs_per_row;

  Rows(const Tensor& model, int lanes)
      : packs(model.size() / lanes), packs_per_row(model.width() / lanes) {}

  /// False for a thread that has no pack.
  template <class Format>
  LASTBIT_DEVICE bool locate(Place& place) const {
    const auto [row, pack] = packs_per_row.divide(thread_index());
    place = {row, pack * Format::kLanes};
    return thread_index() < packs;
  }
};

template <class Format>
LASTBIT_DEVICE int64_t offset_at(const Tensor& tensor, Place place) {
  int64_t offset = Format::kLanes == 1 ? place.column * tensor.step() : place.column;
  auto row = static_cast<uint64_t>(place.row);
#pragma unroll 1  // As `row_offset`, whose unrolled divisions would cost registers.
  for (int axis = tensor.rank - 2; axis > 0; --axis) {
    const auto length = static_cast<uint64_t>(tensor.shape[axis]);
    offset += static_cast<int64_t>(row % length) * tensor.strides[axis];
    row /= length;
  }
  return offset + static_cast<int64_t>(row) * tensor.strides[0];
}

template <class Format>
LASTBIT_DEVICE auto fetch_at(const Tensor& tensor, Place place) {
  return fetch<Format::kLanes>(Format::dtype(tensor), tensor.data,
                               offset_at<Format>(tensor, place));
}

template <class Format>
LASTBIT_DEVICE void store_at(const Tensor& tensor, Place place, const Pack<Format::kLanes>& pack) {
  const DType dtype = Format::dtype(tensor);
  deposit(dtype, tensor.data, offset_at<Format>(tensor, place), narrow(dtype, pack));
}

/// Merges the axes before the last wherever all the tensors allow it, which saves divisions.
inline void merge_rows(std::initializer_list<Tensor*> tensors) {
  const Tensor& model = **tensors.begin();
  for (int axis = model.rank - 3; axis >= 0; --axis) {
    const int64_t outer = model.shape[axis];
    const int64_t inner = model.shape[axis + 1];
    bool nested = true;
    for (const Tensor* tensor : tensors) {
      nested = nested && (outer == 1 || inner == 1 ||
                          tensor->strides[axis] == inner * tensor->strides[axis + 1]);
    }
    if (!nested) continue;
    for (Tensor* tensor : tensors) {
      *tensor = tensor->select(inner == 1 ? axis + 1 : axis, 0);
      tensor->shape[axis] = outer * inner;
    }
  }
}

}  // namespace lastbit::detail::gpu
