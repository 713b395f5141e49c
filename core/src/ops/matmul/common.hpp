#pragma once

#include <cstdint>

#include "lastbit/matmul.hpp"
#include "launch.hpp"
#include "math/fp8.hpp"
#include "math/orders.hpp"

namespace lastbit::detail::product {

constexpr bool uses_tensor_core(const MatmulArgs& args) {
  return args.order == ProductOrder::tf32 ||
         (args.order == ProductOrder::gpu && args.a.dtype != DType::f32);
}

/// The terms, and with `Scaling::block` also the columns, that share a scale.
inline constexpr int64_t kScaleBlock = 128;
/// `promote` is a multiple of this, and so of every tensor core's step.
inline constexpr int64_t kPartGrain = 32;

constexpr bool scales_blocks(Scaling scaling) {
  return scaling == Scaling::block || scaling == Scaling::strip;
}

/// How a call sums.
struct Summation {
  bool on_tensor_core;
  TensorCore core;
  /// The terms of a *part*, which is summed from +0 and then joins the total; 0 for no parts.
  int64_t part;
};

constexpr Summation summation_of(const MatmulArgs& args) {
  const bool on_tensor_core = uses_tensor_core(args);
  const TensorCore core = on_tensor_core
                              ? tensor_core_of(args.a.dtype, args.b.dtype, args.card, args.widen)
                              : TensorCore{};
  if (core.adds_sum_last) return {true, core, kInterleavedTerms};
  if (scales_blocks(args.scaling)) return {on_tensor_core, core, kScaleBlock};
  const int64_t all = round_up(args.a.width(), kPartGrain);
  return {on_tensor_core, core, args.promote < all ? args.promote : all};
}

/// The row of `a_scale` that a row of `a` has, and the column of `b_scale` for a column of `b`.
constexpr int64_t scale_row(Scaling scaling, int64_t row) {
  return scaling == Scaling::tensor ? 0 : row;
}
constexpr int64_t scale_column(Scaling scaling, int64_t column) {
  return scaling == Scaling::block ? column / kScaleBlock : scale_row(scaling, column);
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
  if (args.scaling > Scaling::tensor) return args;  // Each matrix has the same scales by row.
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
