// Packing and dequantising, through the reference's own view of a block.

#include "gpu/ops/quantized_matmul/product.cuh"
#include "ops/matmul/common.hpp"

namespace lastbit::detail::gpu {
namespace quantized {
namespace {

__global__ void copy_kernel(LASTBIT_IN_PLACE Tensor from, LASTBIT_IN_PLACE Tensor to, int64_t count,
                            Divisor width) {
  if (thread_index() >= count) return;
  const auto [row, i] = width.divide(thread_index());
  raw_at<DType::u8>(to, row_offset(to, row) + i * to.step()) =
      raw_at<DType::u8>(from, row_offset(from, row) + i * from.step());
}

/// A thread moves one block.
__global__ void pack_kernel(LASTBIT_IN_PLACE PackWeightsArgs a, int64_t count, Divisor blocks,
                            Divisor rows) {
  if (thread_index() >= count) return;
  const auto [line, block] = blocks.divide(thread_index());
  const auto [index, row] = rows.divide(line);
  const auto matrix = [&, index = index](const Tensor& t, bool is_packed) {
    return weights::matrix_at(t, product::matrix_offset(t, index), a.format,
                              is_packed ? WeightLayout::packed_1 : WeightLayout::gguf);
  };
  const Matrix from = matrix(a.weight, a.unpack);
  const Matrix to = matrix(a.packed, !a.unpack);
  weights::Block(to, row, block).assign(weights::Block(from, row, block));
}

/// A thread has one term, and the same one of further rows, which share its place in a block.
constexpr int kRowsEach = 4;

template <WeightFormat kFormat>
__global__ void dequantize_kernel(LASTBIT_IN_PLACE DequantizeArgs a, int64_t count, Divisor terms) {
  constexpr int kTerms = format_of(kFormat).terms;
  if (thread_index() >= count) return;
  const auto [group, k] = terms.divide(thread_index());
  const Matrix matrix = weights::matrix_at(a.weight, 0, kFormat, a.layout);
#pragma unroll 1
  for (int64_t r = group * kRowsEach; r < least((group + 1) * kRowsEach, a.y.shape[0]); ++r) {
    const int64_t row = a.rows.present() ? clamp(get_index(a.rows, r), 0, matrix.rows - 1) : r;
    put(weights::Block(matrix, row, k / kTerms).value(static_cast<int>(k % kTerms)), a.y, r, k);
  }
}

}  // namespace

void launch_copy(Queue& queue, const Tensor& from, const Tensor& to) {
  queue.launch(copy_kernel, threads_for(from.size()), from, to, from.size(), Divisor(from.width()));
}

}  // namespace quantized

/// In place, it works from a copy.
size_t scratch(const PackWeightsArgs& a) {
  return a.packed.data == a.weight.data ? static_cast<size_t>(a.weight.size()) : 0;
}

void run(const PackWeightsArgs& args, Queue& queue) {
  PackWeightsArgs a = args;
  if (scratch(args) > 0) {
    a.weight = Tensor::contiguous(queue.scratch(), DType::u8, args.weight.dims());
    quantized::launch_copy(queue, args.weight, a.weight);
  }
  const int64_t blocks = a.weight.width() / weights::format_of(a.format).bytes;
  const int64_t count = a.weight.rows() * blocks;
  queue.launch(quantized::pack_kernel, threads_for(count), a, count, Divisor(blocks),
               Divisor(a.weight.shape[a.weight.rank - 2]));
}

void run(const DequantizeArgs& a, Queue& queue) {
  queue.check_range(a.rows, a.weight.shape[0] - 1);
  if (a.weight.shape[0] == 0) return;
  const int64_t count = ceil_div(a.y.shape[0], quantized::kRowsEach) * a.y.width();
  weights::with_format(a.format, [&]<WeightFormat kFormat>() {
    queue.launch(quantized::dequantize_kernel<kFormat>, threads_for(count), a, count,
                 Divisor(a.y.width()));
  });
}

}  // namespace lastbit::detail::gpu
