#pragma once

#include <cstdint>

#include "element.hpp"
#include "lastbit/matmul.hpp"

namespace lastbit::detail::product {

constexpr bool uses_tensor_core(const MatmulArgs& args) {
  return args.order == ProductOrder::tf32 ||
         (args.order == ProductOrder::gpu && args.a.dtype != DType::f32);
}

/// The lengths of a call.
struct Sizes {
  int64_t batches;
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

constexpr Sizes sizes_of(const MatmulArgs& args) {
  Sizes sizes{1, args.y.shape[args.y.rank - 2], args.a.width(), args.y.width()};
  for (int axis = 0; axis + 2 < args.y.rank; ++axis) sizes.batches *= args.y.shape[axis];
  return sizes;
}

constexpr int64_t row_step(const Tensor& matrices) { return matrices.strides[matrices.rank - 2]; }

/// The offset of a matrix, counted in row-major order over the leading axes, if it has any.
constexpr int64_t matrix_offset(const Tensor& matrices, int64_t batch) {
  int64_t offset = 0;
  for (int axis = matrices.rank - 3; axis > 0; --axis) {
    offset += batch % matrices.shape[axis] * matrices.strides[axis];
    batch /= matrices.shape[axis];
  }
  return matrices.rank > 2 ? offset + batch * matrices.strides[0] : 0;
}

/// Turns the batch axes that share one `b` into more rows, where the strides allow it. A batch of
/// decoding steps then reads the weights once.
inline MatmulArgs with_batches_as_rows(MatmulArgs args) {
  Tensor* const by_row[] = {&args.a, &args.accumulator, &args.y};
  for (int axis = args.y.rank - 3; axis >= 0; --axis) {
    const int64_t outer = args.y.shape[axis];
    const int64_t inner = args.y.shape[axis + 1];
    bool merges = outer == 1 || args.b.rank == 2 || args.b.strides[axis] == 0;
    for (const Tensor* tensor : by_row) {
      merges = merges && (!tensor->present() || outer == 1 || inner == 1 ||
                          tensor->strides[axis] == inner * tensor->strides[axis + 1]);
    }
    if (!merges) break;
    if (args.b.rank > 2) args.b = args.b.select(axis, 0);
    for (Tensor* tensor : by_row) {
      if (!tensor->present()) continue;
      *tensor = tensor->select(inner == 1 ? axis + 1 : axis, 0);
      tensor->shape[axis] = outer * inner;
    }
  }
  return args;
}

}  // namespace lastbit::detail::product
