// The product on ordinary cores: the chain of fmas, and the tensor core's steps on other cards.

#include "gpu/ops/matmul/tile.cuh"
#include "math/tensor_core.hpp"

namespace lastbit::detail::gpu {
namespace {

/// The threads form a square with this side.
constexpr int kSide = 16;
constexpr int kThreads = kSide * kSide;

/// A thread's share of kDepth terms of kLines lines, on their way to shared memory.
template <int kLines, int kDepth>
class Slab {
 public:
  static constexpr int kPitch = kLines + 4;

  LASTBIT_DEVICE Slab(const Operand& operand, DType dtype, float padding)
      : operand_(operand), dtype_(dtype), padding_(padding) {}

  LASTBIT_DEVICE void request(int64_t first, int64_t depth) {
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      const int64_t term = first + term_of(i);
      if (term >= depth || line_of(i) >= operand_.lines) continue;
      bits_[i] = fetch<1>(
          dtype_, operand_.data + line_of(i) * operand_.line_step + term * operand_.term_step, 0);
    }
  }

  LASTBIT_DEVICE void deliver(float (&to)[kDepth][kPitch], int64_t terms_left) const {
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      to[term_of(i)][line_of(i)] = term_of(i) < terms_left ? widen_one(dtype_, bits_[i]) : padding_;
    }
  }

 private:
  static constexpr int kShare = kLines * kDepth / kThreads;

  // Neighbouring threads read along the denser axis.
  LASTBIT_DEVICE bool along_terms() const { return operand_.term_step == size_of(dtype_); }
  static LASTBIT_DEVICE int index_of(int i) { return i * kThreads + static_cast<int>(threadIdx.x); }
  LASTBIT_DEVICE int term_of(int i) const {
    return along_terms() ? index_of(i) % kDepth : index_of(i) / kLines;
  }
  LASTBIT_DEVICE int line_of(int i) const {
    return along_terms() ? index_of(i) / kDepth : index_of(i) % kLines;
  }

  Operand operand_;
  DType dtype_;
  float padding_;
  Bits<1> bits_[kShare] = {};
};

template <int kPairs, int kPitch>
__device__ __noinline__ float imitated_step(DType dtype, const float* a, const float* b,
                                            float sum) {
  const auto left = make_pack<kPairs>([&](int k) { return a[k * kPitch]; });
  const auto right = make_pack<kPairs>([&](int k) { return b[k * kPitch]; });
  return tensor_core::step(dtype, left.values, right.values, kPairs, sum);
}

/// Each thread has kCount by kCount sums. kPairs is the tensor core's, or 0 for the chain.
template <int kCount, int kDepth, int kPairs>
__global__ void __launch_bounds__(kThreads) product_kernel(LASTBIT_IN_PLACE Product p) {
  constexpr int kLines = kSide * kCount;
  using Operands = Slab<kLines, kDepth>;
  __shared__ __align__(kPackBytes) float a[kDepth][Operands::kPitch];
  __shared__ __align__(kPackBytes) float b[kDepth][Operands::kPitch];
  __shared__ __align__(kPackBytes) char kept[Sums<kLines, kLines>::kBytes];
  const Sums<kLines, kLines> shared_sums{reinterpret_cast<float*>(kept)};
  const Tile tile = p.locate<kLines, kLines>();
  const int row = static_cast<int>(threadIdx.x) / kSide * kCount;
  const int column = static_cast<int>(threadIdx.x) % kSide * kCount;
  const DType dtype = p.args.a.dtype;

  Pack<kCount> sums[kCount] = {};
  if (p.args.accumulator.present()) {
    shared_sums.start(p, tile);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      sums[i] = make_pack<kCount>([&](int j) { return shared_sums(row + i, column + j); });
    }
  }
  // The product of the paddings is -0, which changes no sum.
  Operands left(p.left(tile), dtype, 0.0F);
  Operands right(p.right(tile), dtype, -0.0F);
  left.request(0, p.sizes.depth);
  right.request(0, p.sizes.depth);
  for (int64_t first = 0; first < p.sizes.depth; first += kDepth) {
    __syncthreads();
    left.deliver(a, p.sizes.depth - first);
    right.deliver(b, p.sizes.depth - first);
    __syncthreads();
    left.request(first + kDepth, p.sizes.depth);
    right.request(first + kDepth, p.sizes.depth);
#pragma unroll
    for (int k = 0; k < kDepth; k += kPairs == 0 ? 1 : kPairs) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        sums[i] = make_pack<kCount>([&](int j) {
          if constexpr (kPairs == 0) {
            return fma(a[k][row + i], b[k][column + j], sums[i][j]);
          } else {
            return imitated_step<kPairs, Operands::kPitch>(dtype, &a[k][row + i], &b[k][column + j],
                                                           sums[i][j]);
          }
        });
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kCount * kCount; ++i) {
    shared_sums(row + i / kCount, column + i % kCount) = sums[i / kCount][i % kCount];
  }
  shared_sums.finish(p, tile);
}

template <int kCount, int kDepth, int kPairs>
void launch(Queue& queue, const Product& p) {
  queue.launch(product_kernel<kCount, kDepth, kPairs>,
               {p.tiles(kSide * kCount, kSide * kCount), kThreads}, p);
}

}  // namespace

size_t scratch(const MatmulArgs& /*args*/) { return 0; }

Status run(const MatmulArgs& args, const Context& context) {
  const Product p{product::with_batches_as_rows(args)};
  Queue queue("matmul", context);
  if (!product::uses_tensor_core(args)) {
    const bool is_large =
        p.sizes.rows > kSide && p.sizes.columns > kSide &&
        p.tiles(4 * kSide, 4 * kSide) >= queue.attribute(cudaDevAttrMultiProcessorCount);
    is_large ? launch<4, 32, 0>(queue, p) : launch<1, 128, 0>(queue, p);
  } else if (!launch_on_tensor_cores(queue, p)) {
    args.a.dtype == DType::f32 ? launch<1, 32, tensor_core::pairs_of(DType::f32)>(queue, p)
                               : launch<1, 32, tensor_core::pairs_of(DType::bf16)>(queue, p);
  }
  return queue.status();
}

}  // namespace lastbit::detail::gpu
