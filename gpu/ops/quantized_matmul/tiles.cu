// Many lines of a quantised product. A thread block decodes a step of its columns into bytes once,
// and each warp multiplies 16 lines with them on the tensor cores, whose integer sums are exact.

#include "gpu/ops/quantized_matmul/panels.cuh"

namespace lastbit::detail::gpu::quantized {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kColumns = kWarps * kPanelRows;
constexpr int kStepRuns = kPaddedTerms / kRunTerms;
/// An instruction multiplies this many lines with as many columns, over 16 terms.
constexpr int kSide = 8;
constexpr int kDown = kTileLines / kWarps / kSide;
constexpr int kAcross = kColumns / kSide;

struct Decoded {
  // The padding spreads eight columns over all the banks.
  alignas(kPackBytes) int32_t levels[kColumns][kStepRuns * kRunWords + 4];
  float scales[2 * kStepRuns][kColumns];
  float minima[2 * kStepRuns][kColumns];
};

/// Lane l gives word l % 4 of line l / 4 and of column l / 4. It has the sums of line l / 4 with
/// the columns 2 (l % 4) and the next.
LASTBIT_DEVICE void add_products(int32_t (&sums)[2], int32_t line, int32_t column) {
  asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
      : "+r"(sums[0]), "+r"(sums[1])
      : "r"(line), "r"(column));
}

LASTBIT_DEVICE void keep(const DecodedRun& w, int groups, int run, int column, Decoded& to) {
  auto* const packs = reinterpret_cast<int4*>(&to.levels[column][run * kRunWords]);
  packs[0] = make_int4(w.levels[0], w.levels[1], w.levels[2], w.levels[3]);
  packs[1] = make_int4(w.levels[4], w.levels[5], w.levels[6], w.levels[7]);
#pragma unroll
  for (int group = 0; group < groups; ++group) {
    to.scales[2 * run + group][column] = w.scales[group];
    to.minima[2 * run + group][column] = w.minima[group];
  }
}

/// Half of a step's runs.
template <WeightFormat kFormat, int kFirst>
LASTBIT_DEVICE void decode(const StagedRow& staged, int column, Decoded& to) {
  using Block = FetchedBlock<kFormat>;
  constexpr int kTogether = static_cast<int>(least(Block::kRuns, kStepRuns / 2));
#pragma unroll
  for (int first = kFirst; first < kFirst + kStepRuns / 2; first += kTogether) {
    Block block(staged, first / Block::kRuns);
#pragma unroll
    for (int run = first; run < first + kTogether; ++run) {
      keep(block.decode(run % Block::kRuns), Block::kGroupsInRun, run, column, to);
    }
  }
}

/// A lane's share of its warp's outputs.
template <WeightFormat kFormat>
struct Outputs {
  static constexpr int kRunsInBlock = FetchedBlock<kFormat>::kRuns;
  static constexpr int kGroupsInRun = FetchedBlock<kFormat>::kGroupsInRun;
  using Values = float[kDown][kAcross][2];

  Values sums = {};

  /// The block that begins at a run of the step. `x` has each line's activations for that step.
  LASTBIT_DEVICE void add_block(const Decoded& w, const RoundedRun* const (&x)[kDown], int first) {
    Values totals;
    for_each([&](int i, int j, int k) { totals[i][j][k] = -0.0F; });
#pragma unroll 1
    for (int run = first; run < first + kRunsInBlock; ++run) {
#pragma unroll
      for (int i = 0; i < kDown; ++i) add_run(w, x[i][run], run, totals[i]);
    }
    const auto scales = make_pack<kDown>([&](int i) { return __ldg(&x[i][first].scale); });
    for_each([&](int i, int j, int k) {
      sums[i][j][k] = fma(totals[i][j][k], scales[i], sums[i][j][k]);
    });
  }

  static LASTBIT_DEVICE void add_run(const Decoded& w, const RoundedRun& x, int run,
                                     float (&totals)[kAcross][2]) {
    const int word = lane_index() % 4;
    const int32_t levels[] = {__ldg(&x.levels[word]), __ldg(&x.levels[4 + word])};
    const float2 level_sums = __ldg(reinterpret_cast<const float2*>(x.sums));
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      const int32_t* const column = &w.levels[j * kSide + lane_index() / 4][run * kRunWords + word];
#pragma unroll
      for (int group = 0; group < kGroupsInRun; ++group) {
        // Added to these bits, a small integer becomes a float by a subtraction, which is faster.
        const auto shift = static_cast<int32_t>(to_bits(kRoundingShift));
        int32_t products[] = {shift, shift};
        add_products(products, levels[group], column[4 * group]);
        if (kGroupsInRun == 1) add_products(products, levels[1], column[4]);
        const auto scales = read_shared<2>(&w.scales[2 * run + group][j * kSide + 2 * word]);
        const auto minima = read_shared<2>(&w.minima[2 * run + group][j * kSide + 2 * word]);
#pragma unroll
        for (int k = 0; k < 2; ++k) {
          totals[j][k] =
              add_group<kFormat>(totals[j][k], __int_as_float(products[k]) - kRoundingShift,
                                 scales[k], group == 0 ? level_sums.x : level_sums.y, minima[k]);
        }
      }
    }
  }

  template <class Body>
  static LASTBIT_DEVICE void for_each(const Body& body) {
#pragma unroll
    for (int i = 0; i < kDown * kAcross * 2; ++i) body(i / (2 * kAcross), i / 2 % kAcross, i % 2);
  }
};

/// Out of line, since each lane has many.
__device__ __noinline__ void finish_pair(const Product& p, int64_t offset, int64_t column,
                                         float first, float second) {
  p.finish_row(offset, column, first);
  p.finish_row(offset, column + 1, second);
}

template <WeightFormat kFormat>
__global__ void __launch_bounds__(kThreads, 3) tiles_kernel(LASTBIT_IN_PLACE Product p) {
  constexpr int kRunsInBlock = Outputs<kFormat>::kRunsInBlock;
  using Source = Panel<kStepRuns / kRunsInBlock * format_of(kFormat).bytes>;
  __shared__ __align__(kPackBytes) uint8_t buffers[kWarps][Source::kBufferBytes];
  __shared__ Decoded decoded;
  const Job job(p, kColumns);
  if (p.line_of(job.batch, 0) < 0) return;
  const Matrix matrix = p.matrix_of(p.line_of(job.batch, 0));
  const auto thread = static_cast<int>(threadIdx.x);
  const int warp = thread / kWarp;
  // Each warp copies a panel, and each thread decodes half a step of a column.
  const int column = thread % kColumns;
  const int row = column % kPanelRows;
  const Source copied(matrix, job.column + warp * kPanelRows);
  const Source own(matrix, job.column + column - row);
  const auto request = [&](int64_t step) {
    copied.template request<kWarp>(step, buffers[warp], lane_index());
    close_copy_group();
  };
  request(0);

  const auto line = [&](int i) {
    return p.line_of(job.batch, (warp * kDown + i) * kSide + lane_index() / 4);
  };
  const bool has_lines = p.line_of(job.batch, warp * kDown * kSide) >= 0;
  const RoundedRun* x[kDown];
#pragma unroll
  for (int i = 0; i < kDown; ++i) x[i] = p.activations_of<RoundedRun>(line(i));
  Outputs<kFormat> outputs;
  int64_t runs_left = p.terms() / kRunTerms;
  for (int64_t step = 0; runs_left > 0; ++step, runs_left -= kStepRuns) {
    await_copy_groups<0>();
    __syncthreads();
    uint8_t* const start = buffers[column / kPanelRows] + own.start_of(step, row);
    const StagedRow staged{start, row, own.is_packed()};
    if (thread < kColumns) {
      decode<kFormat, 0>(staged, column, decoded);
    } else {
      decode<kFormat, kStepRuns / 2>(staged, column, decoded);
    }
    __syncthreads();
    request(step + 1);
    const int runs = has_lines ? static_cast<int>(least(runs_left, kStepRuns)) : 0;
#pragma unroll 1
    for (int run = 0; run < runs; run += kRunsInBlock) outputs.add_block(decoded, x, run);
#pragma unroll
    for (int i = 0; i < kDown; ++i) x[i] += kStepRuns;
  }
#pragma unroll
  for (int i = 0; i < kDown; ++i) {
    if (line(i) < 0) continue;
    const int64_t offset = row_offset(p.y, line(i));
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      finish_pair(p, offset, job.column + j * kSide + lane_index() % 4 * 2, outputs.sums[i][j][0],
                  outputs.sums[i][j][1]);
    }
  }
}

}  // namespace

void launch_tiles(Queue& queue, const Product& p) {
  weights::with_format(p.format, [&]<WeightFormat kFormat>() {
    if constexpr (!format_of(kFormat).is_float()) {
      queue.launch(tiles_kernel<kFormat>, {p.batches * ceil_div(p.columns(), kColumns), kThreads},
                   p);
    }
  });
}

}  // namespace lastbit::detail::gpu::quantized
