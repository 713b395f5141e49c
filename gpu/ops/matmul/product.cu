// The product on ordinary cores: the chain of fmas, and the tensor core's steps on other cards.

#include "gpu/ops/matmul/tile.cuh"
#include "math/tensor_core.hpp"

namespace lastbit::detail::gpu {
namespace {

/// The threads form a square with this side.
constexpr int kSide = 16;
constexpr int kThreads = kSide * kSide;

/// A thread's share of kDepth terms of kLines lines, on their way to shared memory.
template <DType kType, int kLines, int kDepth>
class Slab {
 public:
  static constexpr int kPitch = kLines + (kLines > kSide ? 4 : 1);

  /// Neighbouring threads read along the denser axis.
  LASTBIT_DEVICE Slab(const Operand& operand, float padding) : padding_(padding) {
    const auto thread = static_cast<int>(threadIdx.x);
    const bool along_terms = operand.term_step == size_of(kType);
    term_ = along_terms ? thread % kDepth : thread / kLines;
    line_ = along_terms ? thread / kDepth : thread % kLines;
    terms_apart_ = along_terms ? 0 : kThreads / kLines;
    lines_apart_ = along_terms ? kThreads / kDepth : 0;
    lines_ = static_cast<int>(least(operand.lines, kLines));
    next_ = operand.data + line_ * operand.line_step + term_ * operand.term_step;
    bytes_apart_ = lines_apart_ * operand.line_step + terms_apart_ * operand.term_step;
    advance_ = kDepth * operand.term_step;
  }

  LASTBIT_DEVICE void request(int64_t terms_left) {
    terms_ = static_cast<int>(clamp(terms_left, 0, kDepth));
    const char* element = next_;
#pragma unroll
    for (int i = 0; i < kShare; ++i, element += bytes_apart_) {
      if (term_of(i) < terms_ && line_of(i) < lines_) bits_[i] = fetch<1>(kType, element, 0);
    }
    next_ += advance_;
  }

  LASTBIT_DEVICE void deliver(float (&to)[kDepth][kPitch]) const {
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      if (line_of(i) >= lines_) continue;
      to[term_of(i)][line_of(i)] = term_of(i) < terms_ ? widen(kType, bits_[i])[0] : padding_;
    }
  }

 private:
  static constexpr int kShare = kLines * kDepth / kThreads;

  LASTBIT_DEVICE int term_of(int i) const { return term_ + i * terms_apart_; }
  LASTBIT_DEVICE int line_of(int i) const { return line_ + i * lines_apart_; }

  float padding_;
  // The thread's first element, and the way to its next.
  int term_;
  int line_;
  const char* next_;
  int terms_apart_;
  int lines_apart_;
  int64_t bytes_apart_;
  // What the slab holds, and the way to the next one.
  int terms_ = 0;
  int lines_;
  int64_t advance_;
  Bits<1> bits_[kShare] = {};
};

template <DType kType, int kPitch>
__device__ __noinline__ float imitated_step(const float* a, const float* b, float sum) {
  constexpr TensorCore kCore = tensor_core_of(kType);
  const auto left = make_pack<kCore.terms>([&](int k) { return a[k * kPitch]; });
  const auto right = make_pack<kCore.terms>([&](int k) { return b[k * kPitch]; });
  return tensor_core::step(kCore, left.values, right.values, kCore.terms, sum);
}

/// Each thread has kCount by kCount sums.
template <DType kType, int kCount, int kDepth, bool kImitates>
__global__ void __launch_bounds__(kThreads, kCount == 1 ? 4 : 2)
    product_kernel(LASTBIT_IN_PLACE Product p) {
  constexpr int kLines = kSide * kCount;
  constexpr int kStep = kImitates ? tensor_core_of(kType).terms : 1;
  using Operands = Slab<kType, kLines, kDepth>;
  __shared__ __align__(kPackBytes) float a[kDepth][Operands::kPitch];
  __shared__ __align__(kPackBytes) float b[kDepth][Operands::kPitch];
  __shared__ __align__(kPackBytes) char kept[Sums<kLines, kLines>::kBytes];
  const Sums<kLines, kLines> shared_sums{reinterpret_cast<float*>(kept)};
  const Tile tile = p.locate<kLines, kLines>();
  const int row = static_cast<int>(threadIdx.x) / kSide * kCount;
  const int column = static_cast<int>(threadIdx.x) % kSide * kCount;

  Pack<kCount> sums[kCount] = {};
  if (p.args.accumulator.present()) {
    shared_sums.start(p, tile);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      sums[i] = make_pack<kCount>([&](int j) { return shared_sums(row + i, column + j); });
    }
  }
  // The product of the paddings is -0, which changes no sum.
  Operands left(p.left(tile), 0.0F);
  Operands right(p.right(tile), -0.0F);
  left.request(p.sizes.depth);
  right.request(p.sizes.depth);
  for (int64_t first = 0; first < p.sizes.depth; first += kDepth) {
    __syncthreads();
    left.deliver(a);
    right.deliver(b);
    __syncthreads();
    left.request(p.sizes.depth - first - kDepth);
    right.request(p.sizes.depth - first - kDepth);
    if (tile.row + row >= p.sizes.rows) continue;
#pragma unroll
    for (int k = 0; k < kDepth; k += kStep) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        sums[i] = make_pack<kCount>([&](int j) {
          if constexpr (!kImitates) {
            return fma(a[k][row + i], b[k][column + j], sums[i][j]);
          } else {
            return imitated_step<kType, Operands::kPitch>(&a[k][row + i], &b[k][column + j],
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

template <int kCount, int kDepth, bool kImitates>
void launch(Queue& queue, const Product& p) {
  const auto kernel = with_constant(
      p.args.a.dtype, [](auto type) { return product_kernel<type, kCount, kDepth, kImitates>; });
  queue.launch(kernel, {p.tiles(kSide * kCount, kSide * kCount), kThreads}, p);
}

/// The kernels here and on the tensor cores know the chain and Hopper's steps, in one run.
bool has_tuned_kernel(const MatmulArgs& args) {
  const bool is_hopper = args.card == Card::h100 || args.card == Card::b200;
  return (is_hopper || !product::uses_tensor_core(args)) && !is_fp8(args.a.dtype) &&
         !is_fp8(args.y.dtype) && args.scaling == Scaling::none && args.promote == 0;
}

}  // namespace

void run(const MatmulArgs& args, Queue& queue) {
  const Product p{product::with_batches_as_rows(args)};
  if (!has_tuned_kernel(args)) {
    launch_in_any_order(queue, p);
  } else if (!product::uses_tensor_core(args)) {
    const bool is_large =
        p.sizes.rows > kSide && p.sizes.columns > kSide &&
        p.tiles(4 * kSide, 4 * kSide) >= queue.attribute(cudaDevAttrMultiProcessorCount);
    is_large ? launch<4, 32, false>(queue, p) : launch<1, 64, false>(queue, p);
  } else if (!launch_on_tensor_cores(queue, p)) {
    launch<1, 32, true>(queue, p);
  }
}

}  // namespace lastbit::detail::gpu
