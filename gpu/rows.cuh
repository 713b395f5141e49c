#pragma once

// Kernels in which each thread has one pack, at the same place in several tensors of one shape.

#include <cstdint>

#include "gpu/pack.cuh"
#include "merge_rows.hpp"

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

/// One row, for kernels whose threads walk along it.
template <class Format>
class RowPacks {
 public:
  static constexpr int kLanes = Format::kLanes;

  LASTBIT_DEVICE RowPacks(const Tensor& tensor, int64_t row)
      : tensor_(tensor), start_(offset_at<Format>(tensor, {row, 0})) {}

  LASTBIT_DEVICE DType dtype() const { return Format::dtype(tensor_); }
  LASTBIT_DEVICE Bits<kLanes> bits(int64_t column) const {
    return fetch<kLanes>(dtype(), tensor_.data, offset(column));
  }
  LASTBIT_DEVICE Pack<kLanes> load(int64_t column) const { return widen(dtype(), bits(column)); }
  LASTBIT_DEVICE void store(int64_t column, const Pack<kLanes>& pack) const {
    deposit(dtype(), tensor_.data, offset(column), narrow(dtype(), pack));
  }

 private:
  LASTBIT_DEVICE int64_t offset(int64_t column) const {
    return start_ + (kLanes == 1 ? column * tensor_.step() : column);
  }

  const Tensor& tensor_;
  int64_t start_;
};

}  // namespace lastbit::detail::gpu
