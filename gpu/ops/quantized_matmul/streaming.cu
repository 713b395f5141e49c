// A few lines of a quantised product. A thread block streams one panel. Its threads compute the
// totals of different blocks, which are independent; one thread for each output then chains them.

#include "gpu/ops/quantized_matmul/panels.cuh"

namespace lastbit::detail::gpu::quantized {
namespace {

/// The threads that share a row.
constexpr int kSlots = 8;
constexpr int kThreads = kSlots * kPanelRows;

template <WeightFormat kFormat, int kLines>
struct Stream {
  using Block = FetchedBlock<kFormat>;
  static constexpr int kOwnBlocks = Block::kRuns > 1 ? 1 : 4;
  static constexpr int kStepBlocks = kSlots * kOwnBlocks;
  using Source = Panel<kStepBlocks * format_of(kFormat).bytes>;
  /// Few enough that several thread blocks fit in a multiprocessor.
  static constexpr int kStages = static_cast<int>(clamp((30 << 10) / Source::kBufferBytes, 2, 4));
  /// Those that should fit, which limits their registers.
  static constexpr int kResident =
      static_cast<int>(least((220 << 10) / (kStages * Source::kBufferBytes), kLines > 1 ? 3 : 6));

  struct Shared {
    alignas(kPackBytes) uint8_t buffers[kStages][Source::kBufferBytes];
    float totals[kLines][kStepBlocks][kPanelRows];
    float scales[kLines][kStepBlocks];
  };

  /// A thread's blocks, from `first` of the step on. `x` has each line's activations for them.
  static LASTBIT_DEVICE void multiply(Shared& shared, const StagedRow& staged, int first,
                                      const RoundedRun* const (&x)[kLines]) {
#pragma unroll
    for (int own = 0; own < kOwnBlocks; ++own) {
      Block block(staged, first + own);
      auto totals = make_pack<kLines>([](int) { return -0.0F; });
      Pack<kLines> scales;
#pragma unroll
      for (int run = 0; run < Block::kRuns; ++run) {
        const DecodedRun w = block.decode(run);
#pragma unroll
        for (int line = 0; line < kLines; ++line) {
          const RoundedRun rounded = fetch_run(x[line] + own * Block::kRuns + run);
          totals[line] = add_run(totals[line], w, rounded);
          scales[line] = rounded.scale;
        }
      }
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        shared.totals[line][first + own][staged.row] = totals[line];
        if (staged.row == 0) shared.scales[line][first + own] = scales[line];
      }
    }
  }

  static LASTBIT_DEVICE float add_run(float total, const DecodedRun& w, const RoundedRun& x) {
    constexpr int kGroupWords = kRunWords / Block::kGroupsInRun;
#pragma unroll
    for (int group = 0; group < Block::kGroupsInRun; ++group) {
      int products = 0;
#pragma unroll
      for (int i = group * kGroupWords; i < (group + 1) * kGroupWords; ++i) {
        products = __dp4a(w.levels[i], x.levels[i], products);
      }
      total = add_group<kFormat>(total, static_cast<float>(products), w.scales[group],
                                 x.sums[group], w.minima[group]);
    }
    return total;
  }

  static LASTBIT_DEVICE RoundedRun fetch_run(const RoundedRun* run) {
    const auto* const packs = reinterpret_cast<const int4*>(run);
    const int4 low = __ldg(packs);
    const int4 high = __ldg(packs + 1);
    const float4 rest = __ldg(reinterpret_cast<const float4*>(packs + 2));
    return {
        {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}, {rest.x, rest.y}, rest.z, 0};
  }
};

template <WeightFormat kFormat, int kLines>
__global__ void __launch_bounds__(kThreads, Stream<kFormat, kLines>::kResident)
    streaming_kernel(LASTBIT_IN_PLACE Product p) {
  using S = Stream<kFormat, kLines>;
  extern __shared__ __align__(kPackBytes) uint8_t memory[];
  auto& shared = *reinterpret_cast<typename S::Shared*>(memory);
  const Job job(p, kPanelRows);
  if (p.line_of(job.batch, 0) < 0) return;
  const auto thread = static_cast<int>(threadIdx.x);
  const int row = thread % kPanelRows;
  const int slot = thread / kPanelRows;
  const typename S::Source panel(p.matrix_of(p.line_of(job.batch, 0)), job.column);
  const auto request = [&](int64_t step, int stage) {
    panel.template request<kThreads>(step, shared.buffers[stage], thread);
    close_copy_group();
  };
#pragma unroll 1
  for (int stage = 0; stage < S::kStages; ++stage) request(stage, stage);

  const int first = slot * S::kOwnBlocks;
  const RoundedRun* x[kLines];
#pragma unroll
  for (int line = 0; line < kLines; ++line) {
    x[line] = p.activations_of<RoundedRun>(p.line_of(job.batch, line)) + first * S::Block::kRuns;
  }
  float sum = 0;
  int64_t blocks_left = p.terms() / format_of(kFormat).terms;
  int stage = 0;
  for (int64_t step = 0; blocks_left > 0; ++step, blocks_left -= S::kStepBlocks) {
    const auto blocks = static_cast<int>(least(blocks_left, S::kStepBlocks));
    await_copy_groups<S::kStages - 1>();
    __syncthreads();
    // What a thread computes beyond the matrix, from stale bytes, is never used.
    if (first < blocks) {
      uint8_t* const start = shared.buffers[stage] + panel.start_of(step, row);
      S::multiply(shared, {start, row, panel.is_packed()}, first, x);
    }
    __syncthreads();
    request(step + S::kStages, stage);
    stage = stage + 1 == S::kStages ? 0 : stage + 1;
#pragma unroll
    for (int line = 0; line < kLines; ++line) x[line] += S::kStepBlocks * S::Block::kRuns;
    if (slot >= kLines) continue;
#pragma unroll 8
    for (int i = 0; i < blocks; ++i)
      sum = fma(shared.totals[slot][i][row], shared.scales[slot][i], sum);
  }
  p.finish(p.line_of(job.batch, slot), job.column + row, sum);
}

template <WeightFormat kFormat, int kLines>
void launch(Queue& queue, const Product& p) {
  constexpr size_t kSharedBytes = sizeof(typename Stream<kFormat, kLines>::Shared);
  static_assert(kLines <= kSlots && kSharedBytes <= 64 << 10, "Turing has no more");
  queue.launch(streaming_kernel<kFormat, kLines>,
               {p.batches * ceil_div(p.columns(), kPanelRows), kThreads, kSharedBytes}, p);
}

}  // namespace

void launch_streaming(Queue& queue, const Product& p) {
  weights::with_format(p.format, [&]<WeightFormat kFormat>() {
    if constexpr (!format_of(kFormat).is_float()) {
      p.batch_lines == 1 ? launch<kFormat, 1>(queue, p) : launch<kFormat, kStreamedLines>(queue, p);
    }
  });
}

}  // namespace lastbit::detail::gpu::quantized
