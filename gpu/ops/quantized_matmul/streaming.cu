// A few lines of a quantised product. A thread block streams one panel. Its threads compute the
// totals of different blocks, which are independent; one thread for each output then chains them.
// Each warp rounds the activations that it needs, which costs less than another launch would.

#include "gpu/ops/quantized_matmul/panels.cuh"
#include "gpu/ops/quantized_matmul/rounding.cuh"

namespace lastbit::detail::gpu::quantized {
namespace {

/// The threads that share a row.
constexpr int kSlots = 8;
constexpr int kThreads = kSlots * kPanelRows;
/// What Turing can give a thread block.
constexpr int kMostSharedBytes = 64 << 10;

template <WeightFormat kFormat, int kLines>
struct Stream {
  using Block = FetchedBlock<kFormat>;
  static constexpr int kOwnBlocks = Block::kRuns > 1 ? 1 : 4;
  static constexpr int kStepBlocks = kSlots * kOwnBlocks;
  static constexpr int kStepRuns = kStepBlocks * Block::kRuns;
  /// How often a warp rounds for each line and step.
  static constexpr int kRoundings = kStepRuns / (kThreads / kWarp) / kWarpRuns;
  using Source = Panel<kStepBlocks * format_of(kFormat).bytes>;

  struct Line {
    RoundedRun x[kStepRuns];
    float totals[kStepBlocks][kPanelRows];
    float scales[kStepBlocks];  // Apart from `x`, which other warps overwrite during the chain.
  };
  /// Few enough that several thread blocks fit in a multiprocessor.
  static constexpr int kStages = static_cast<int>(
      least(clamp((20 << 10) / Source::kBufferBytes, 2, 4),
            (kMostSharedBytes - kLines * int{sizeof(Line)}) / Source::kBufferBytes));
  struct Shared {
    alignas(kPackBytes) uint8_t buffers[kStages][Source::kBufferBytes];
    Line lines[kLines];
  };
  /// The thread blocks that should fit, which limits their registers.
  static constexpr int kResident =
      static_cast<int>(least((220 << 10) / int{sizeof(Shared)}, kLines > 1 ? 3 : 8));

  /// A thread's blocks, from `first` of the step on.
  static LASTBIT_DEVICE void multiply(Shared& shared, const StagedRow& staged, int first) {
#pragma unroll
    for (int own = 0; own < kOwnBlocks; ++own) {
      Block block(staged, first + own);
      const int first_run = (first + own) * Block::kRuns;
      auto totals = make_pack<kLines>([](int) { return -0.0F; });
#pragma unroll
      for (int run = 0; run < Block::kRuns; ++run) {
        const DecodedRun w = block.decode(run);
#pragma unroll
        for (int i = 0; i < kLines; ++i)
          totals[i] = add_run(totals[i], w, shared.lines[i].x[first_run + run]);
      }
#pragma unroll
      for (int i = 0; i < kLines; ++i) {
        Line& line = shared.lines[i];
        line.totals[first + own][staged.row] = totals[i];
        if (staged.row == 0) line.scales[first + own] = line.x[first_run].scale;
      }
    }
  }

  static LASTBIT_DEVICE float add_run(float total, const DecodedRun& w, const RoundedRun& x) {
    constexpr int kGroupWords = kRunWords / Block::kGroupsInRun;
    uint32_t levels[kRunWords];
    read_words<sizeof levels>(x.levels, levels);
#pragma unroll
    for (int group = 0; group < Block::kGroupsInRun; ++group) {
      int products = 0;
#pragma unroll
      for (int i = group * kGroupWords; i < (group + 1) * kGroupWords; ++i) {
        products = __dp4a(w.levels[i], static_cast<int>(levels[i]), products);
      }
      total = add_group<kFormat>(total, static_cast<float>(products), w.scales[group],
                                 x.sums[group], w.minima[group]);
    }
    return total;
  }
};

/// A warp's activations of the next step, while they are under way.
template <WeightFormat kFormat, int kLines>
class Activations {
  using S = Stream<kFormat, kLines>;

 public:
  LASTBIT_DEVICE Activations(const Product& p, int64_t batch) : p_(p) {
#pragma unroll
    for (int i = 0; i < kLines; ++i) rows_[i] = row_offset(p.x, p.row_of(p.line_of(batch, i)));
    request(0);
  }

  LASTBIT_DEVICE void request(int64_t step) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      bits_[i] = fetch_terms(p_, rows_[i % kLines], (step * S::kStepRuns + run_of(i)) * kRunTerms);
    }
  }

  LASTBIT_DEVICE void deliver(typename S::Shared& shared) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      round_terms(widen(p_.x.dtype, bits_[i]), format_of(kFormat),
                  &shared.lines[i % kLines].x[run_of(i)]);
    }
  }

 private:
  static constexpr int kCount = kLines * S::kRoundings;
  static LASTBIT_DEVICE int run_of(int i) {
    return (static_cast<int>(threadIdx.x) / kWarp * S::kRoundings + i / kLines) * kWarpRuns;
  }

  const Product& p_;
  int64_t rows_[kLines];
  Bits<kLaneTerms> bits_[kCount];
};

template <WeightFormat kFormat, int kLines>
__global__ void __launch_bounds__(kThreads, Stream<kFormat, kLines>::kResident)
    streaming_kernel(LASTBIT_IN_PLACE Product p) {
  using S = Stream<kFormat, kLines>;
  extern __shared__ __align__(kPackBytes) uint8_t memory[];
  auto& shared = *reinterpret_cast<typename S::Shared*>(memory);
  const Job job(p, kPanelRows);
  if (p.line_of(job.batch, 0) < 0) return;
  Activations<kFormat, kLines> x(p, job.batch);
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
  float sum = 0;
  int64_t blocks_left = p.terms() / format_of(kFormat).terms;
  int stage = 0;
  for (int64_t step = 0; blocks_left > 0; ++step, blocks_left -= S::kStepBlocks) {
    const auto blocks = static_cast<int>(least(blocks_left, S::kStepBlocks));
    x.deliver(shared);
    x.request(step + 1);
    await_copy_groups<S::kStages - 1>();
    __syncthreads();
    // What a thread computes beyond the matrix, from stale bytes, is never used.
    if (first < blocks) {
      uint8_t* const start = shared.buffers[stage] + panel.start_of(step, row);
      S::multiply(shared, {start, row, panel.is_packed()}, first);
    }
    __syncthreads();
    request(step + S::kStages, stage);
    stage = stage + 1 == S::kStages ? 0 : stage + 1;
    if (slot >= kLines) continue;
    const auto& line = shared.lines[slot];
#pragma unroll 8
    for (int i = 0; i < blocks; ++i) sum = fma(line.totals[i][row], line.scales[i], sum);
  }
  p.finish(p.line_of(job.batch, slot), job.column + row, sum);
}

template <WeightFormat kFormat, int kLines>
void launch(Queue& queue, const Product& p) {
  constexpr size_t kSharedBytes = sizeof(typename Stream<kFormat, kLines>::Shared);
  static_assert(kLines <= kSlots && kSharedBytes <= kMostSharedBytes);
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
