#include <algorithm>

#include "backends.hpp"
#include "math/tensor_core.hpp"
#include "ops/matmul/common.hpp"

namespace lastbit::detail {
namespace {

using Args = MatmulArgs;

/// Continues `sum` with the row of `a` and the column of `b` that begin at these offsets.
float dot(const Args& args, int64_t row, int64_t column, float sum) {
  const int64_t depth = args.a.width();
  const auto a = [&](int64_t k) { return load(args.a, row + k * args.a.step()); };
  const auto b = [&](int64_t k) { return load(args.b, column + k * product::row_step(args.b)); };
  if (!product::uses_tensor_core(args)) {
    for (int64_t k = 0; k < depth; ++k) sum = fma(a(k), b(k), sum);
    return sum;
  }
  const TensorCore core = tensor_core_of(args.a.dtype);
  for (int64_t first = 0; first < depth; first += core.terms) {
    const auto count = static_cast<int>(std::min<int64_t>(core.terms, depth - first));
    float left[kMostTensorCoreTerms];
    float right[kMostTensorCoreTerms];
    for (int i = 0; i < count; ++i) left[i] = a(first + i), right[i] = b(first + i);
    sum = tensor_core::step(core, left, right, count, sum);
  }
  return sum;
}

}  // namespace

void reference::run(const Args& args, const Launch& launch) {
  const product::Sizes sizes = product::sizes_of(args);
  const Tensor& start = args.accumulator;
  const int64_t cost = saturating_product(sizes.depth + 1, kScalarCost);
  for_each_index(launch, args.y.size(), cost, [&](int64_t index) {
    const int64_t row = index / sizes.columns;
    const int64_t n = index % sizes.columns;
    const int64_t column = product::matrix_offset(args.b, row / sizes.rows) + n * args.b.step();
    float sum = start.present() ? load(start, row_offset(start, row) + n * start.step()) : 0.0F;
    sum = dot(args, row_offset(args.a, row), column, sum);
    store(args.y, row_offset(args.y, row) + n * args.y.step(),
          args.bias.present() ? sum + get(args.bias, n) : sum);
  });
}

}  // namespace lastbit::detail
