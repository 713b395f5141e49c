// The definition itself, with a thread for each result: for fp8, scales, promotion and other cards'
// tensor cores. The threads of a tile share its operands through shared memory.

#include "gpu/ops/matmul/tile.cuh"
#include "ops/matmul/result.hpp"

namespace lastbit::detail::gpu {
namespace {

constexpr int kSide = 16;
constexpr int kThreads = kSide * kSide;
constexpr int kDepth = product::kPartGrain;

/// The odd pitch spreads a term's lines over the banks.
using Slab = float[kSide][kDepth + 1];

LASTBIT_DEVICE void fill(Slab& slab, const Operand& operand, DType dtype, int64_t first,
                         int count) {
  const bool along_terms = operand.term_step == size_of(dtype);
  for (auto i = static_cast<int>(threadIdx.x); i < kSide * kDepth; i += kThreads) {
    const int line = along_terms ? i / kDepth : i % kSide;
    const int term = along_terms ? i % kDepth : i / kSide;
    if (line >= operand.lines || term >= count) continue;
    const char* const element =
        operand.data + line * operand.line_step + (first + term) * operand.term_step;
    slab[line][term] = is_fp8(dtype) ? from_fp8(dtype, static_cast<uint8_t>(*element))
                                     : widen_one(dtype, fetch<1>(dtype, element, 0));
  }
}

__global__ void __launch_bounds__(kThreads)
    any_order_kernel(LASTBIT_IN_PLACE Product p, LASTBIT_IN_PLACE product::Summation summation) {
  __shared__ Slab left;
  __shared__ Slab right;
  const Tile tile = p.locate<kSide, kSide>();
  // A thread beyond the edge repeats the last result, since all must help to fill the slabs.
  const int64_t row = tile.row + threadIdx.x / kSide;
  const int64_t column = tile.column + threadIdx.x % kSide;
  const product::Place place{tile.batch, least(row, p.sizes.rows - 1),
                             least(column, p.sizes.columns - 1)};
  const auto a = [&](int64_t k) { return left[place.row - tile.row][k]; };
  const auto b = [&](int64_t k) { return right[place.column - tile.column][k]; };
  const auto run = [&](int64_t begin, int64_t end, float sum) {
    for (int64_t first = begin; first < end; first += kDepth) {
      const auto count = static_cast<int>(least(kDepth, end - first));
      __syncthreads();
      fill(left, p.left(tile), p.args.a.dtype, first, count);
      fill(right, p.right(tile), p.args.b.dtype, first, count);
      __syncthreads();
      sum = product::continued(summation, a, b, 0, count, sum);
    }
    return sum;
  };
  const float result = product::result(p.args, summation.part, place, run);
  __syncthreads();  // In place, those threads must have read the accumulator by now.
  if (row != place.row || column != place.column) return;
  store_any(p.args.y, place.offset_in(p.args.y), result, /*saturate=*/true);
}

}  // namespace

void launch_in_any_order(Queue& queue, const Product& p) {
  queue.launch(any_order_kernel, {p.tiles(kSide, kSide), kThreads}, p,
               product::summation_of(p.args));
}

}  // namespace lastbit::detail::gpu
