#pragma once

// The definition of one result, for the reference and for CUDA.

#include <cstdint>

#include "math/tensor_core.hpp"
#include "ops/matmul/common.hpp"

namespace lastbit::detail::product {

/// Continues `sum` with the pairs (a(k), b(k)), for k from `begin` up to `end`.
template <class A, class B>
LASTBIT_HOST_DEVICE float continued(const Summation& summation, const A& a, const B& b,
                                    int64_t begin, int64_t end, float sum) {
  if (summation.on_tensor_core) return tensor_core::chain(summation.core, a, b, begin, end, sum);
  for (int64_t k = begin; k < end; ++k) sum = fma(a(k), b(k), sum);
  return sum;
}

struct Place {
  int64_t batch;
  int64_t row;
  int64_t column;

  constexpr int64_t offset_in(const Tensor& matrices) const {
    return matrix_offset(matrices, batch) + row * row_step(matrices) + column * matrices.step();
  }
};

/// Before it is rounded. run(begin, end, sum) continues a sum with those of the place's terms.
template <class Run>
LASTBIT_HOST_DEVICE float result(const MatmulArgs& args, int64_t part, const Place& place,
                                 const Run& run) {
  const int64_t depth = args.a.width();
  const Scaling scaling = args.scaling;
  const auto a = [&](int64_t block) {
    return get(args.a_scale, scale_row(scaling, place.row), block);
  };
  const auto b = [&](int64_t block) {
    return get(args.b_scale, block, scale_column(scaling, place.column));
  };
  float sum =
      args.accumulator.present() ? load(args.accumulator, place.offset_in(args.accumulator)) : 0.0F;
  if (part == 0) sum = run(0, depth, sum);
  for (int64_t first = 0, i = 0; part > 0 && first < depth; first += part, ++i) {
    const float added = run(first, first + part < depth ? first + part : depth, 0.0F);
    if (scaling == Scaling::block) sum = fma(added, a(i) * b(i), sum);
    if (scaling == Scaling::strip) sum = fma(added * a(i), b(i), sum);
    if (!scales_blocks(scaling)) sum = sum + added;
  }
  if (scaling == Scaling::tensor) sum = sum * (a(0) * b(0));
  if (scaling == Scaling::row) sum = (sum * b(0)) * a(0);
  return args.bias.present() ? sum + get(args.bias, place.column) : sum;
}

}  // namespace lastbit::detail::product
