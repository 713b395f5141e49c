// The product with float weights. Each output is one chain of fmas, so a thread keeps to its
// column, and a panel and its lines' activations reach it through shared memory, several steps
// ahead.

#include "gpu/ops/quantized_matmul/panels.cuh"

namespace lastbit::detail::gpu::quantized {
namespace {

constexpr int kStepBytes = 256;
constexpr int kStages = 4;

/// Each thread has `kEach` of the batch's lines.
template <DType kType, int kLines, int kEach>
struct Chains {
  static constexpr int kThreads = kLines / kEach * kPanelRows;
  static constexpr int kBytes = static_cast<int>(size_of(kType));
  static constexpr int kStepTerms = kStepBytes / kBytes;
  static_assert(kPaddedTerms % kStepTerms == 0);

  struct Stage {
    alignas(kPackBytes) uint8_t weights[Panel<kStepBytes>::kBufferBytes];
    alignas(kPackBytes) float x[kLines][kStepTerms + 4];  // Padded, for the banks.
  };

  /// Continues the sums with weights that lie `kApart` elements apart, or in aligned packs.
  template <int kApart, bool kInPacks = false>
  static LASTBIT_DEVICE void add(const uint8_t* w, const float (*x)[kStepTerms + 4], int terms,
                                 float (&sums)[kEach]) {
    const auto weight = [&](int k) { return widen(kType, fetch<1>(kType, w, k * kApart))[0]; };
    int k = 0;
#pragma unroll 4
    for (; k + 4 <= terms; k += 4) {
      const auto weights = kInPacks ? widen(kType, fetch<4>(kType, w, k))
                                    : make_pack<4>([&](int i) { return weight(k + i); });
#pragma unroll
      for (int line = 0; line < kEach; ++line) {
        const auto factors = read_shared<4>(&x[line][k]);
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[line] = fma(factors[i], weights[i], sums[line]);
      }
    }
#pragma unroll 1
    for (; k < terms; ++k) {
#pragma unroll
      for (int line = 0; line < kEach; ++line) sums[line] = fma(x[line][k], weight(k), sums[line]);
    }
  }
};

template <DType kType, int kLines, int kEach>
__global__ void floats_kernel(LASTBIT_IN_PLACE Product p) {
  using C = Chains<kType, kLines, kEach>;
  extern __shared__ __align__(kPackBytes) uint8_t memory[];
  auto* const stages = reinterpret_cast<typename C::Stage*>(memory);
  const Job job(p, kPanelRows);
  if (p.line_of(job.batch, 0) < 0) return;
  const auto thread = static_cast<int>(threadIdx.x);
  const int row = thread % kPanelRows;
  const int first = thread / kPanelRows * kEach;
  const Panel<kStepBytes> panel(p.matrix_of(p.line_of(job.batch, 0)), job.column);
  const bool has_lines = p.line_of(job.batch, first) >= 0;
  const float* x[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) x[i] = p.activations_of<float>(p.line_of(job.batch, first + i));
  const int64_t steps = ceil_div(p.terms(), C::kStepTerms);
  const auto request = [&](int64_t step) {
    auto& stage = stages[step & (kStages - 1)];
    panel.request<C::kThreads>(step, stage.weights, thread);
    for (int k = 4 * row; has_lines && step < steps && k < C::kStepTerms; k += 4 * kPanelRows) {
#pragma unroll
      for (int i = 0; i < kEach; ++i)
        start_copy(&stage.x[first + i][k], x[i] + step * C::kStepTerms + k);
    }
    close_copy_group();
  };
#pragma unroll 1
  for (int step = 0; step + 1 < kStages; ++step) request(step);

  float sums[kEach] = {};
  for (int64_t step = 0; step < steps; ++step) {
    await_copy_groups<kStages - 2>();
    __syncthreads();
    request(step + kStages - 1);
    if (!has_lines) continue;
    const auto& stage = stages[step & (kStages - 1)];
    const uint8_t* const start = stage.weights + panel.start_of(step, row);
    const auto terms = static_cast<int>(least(p.terms() - step * C::kStepTerms, C::kStepTerms));
    if (panel.is_packed()) {
      C::template add<kPanelRows>(start + row * C::kBytes, stage.x + first, terms, sums);
    } else if (panel.start_of(step, row) % kPackBytes == 0) {
      C::template add<1, true>(start, stage.x + first, terms, sums);
    } else {
      C::template add<1>(start, stage.x + first, terms, sums);
    }
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i)
    p.finish(p.line_of(job.batch, first + i), job.column + row, sums[i]);
}

template <int kLines, int kEach>
void launch(Queue& queue, const Product& p) {
  with_constant(weights::dtype_of(p.format), [&](auto type) {
    using C = Chains<type, kLines, kEach>;
    const Grid grid{p.batches * ceil_div(p.columns(), kPanelRows), C::kThreads,
                    kStages * sizeof(typename C::Stage)};
    queue.launch(floats_kernel<type, kLines, kEach>, grid, p);
  });
}

}  // namespace

void launch_floats(Queue& queue, const Product& p) {
  if (p.batch_lines <= kFewFloatLines) return launch<kFewFloatLines, 1>(queue, p);
  if (p.batch_lines == kSomeFloatLines) return launch<kSomeFloatLines, 1>(queue, p);
  launch<kManyFloatLines, 4>(queue, p);
}

}  // namespace lastbit::detail::gpu::quantized
