// A warp takes a row, and each of its lanes stands for one lane in each of the four runs.

#include "gpu/rows.cuh"
#include "gpu/staging.cuh"
#include "ops/norms/common.hpp"

namespace lastbit::detail::gpu {
namespace {

using norms::kGroup;
using norms::kRuns;
using norms::Moments;
using norms::Squares;

constexpr int kRunWidth = norms::kRun * kGroup;
constexpr int kRoundWidth = kRuns * kRunWidth;
constexpr int kMostWarps = 4;
/// What a block's rows may fill of shared memory.
constexpr int64_t kStagedBytes = 48 << 10;

LASTBIT_DEVICE float from_lane(float value, int flip) {
  return __shfl_xor_sync(kWholeWarp, value, flip);
}
LASTBIT_DEVICE Squares from_lane(const Squares& s, int flip) {
  return {from_lane(s.squares, flip)};
}
LASTBIT_DEVICE Moments from_lane(const Moments& m, int flip) {
  return {from_lane(m.count, flip), from_lane(m.mean, flip), from_lane(m.squares, flip)};
}

/// One halving of two lists. The lower lanes go on with the first, and the upper with the second.
template <class Statistics>
LASTBIT_DEVICE Statistics halved(const Statistics& first, const Statistics& second, int half) {
  const bool is_upper = (lane_index() & half) != 0;
  const Statistics other = from_lane(is_upper ? first : second, half);
  Statistics lower = is_upper ? other : first;
  lower.join(is_upper ? second : other);
  return lower;
}

template <class Statistics>
LASTBIT_DEVICE Statistics total_of(const Statistics (&runs)[kRuns]) {
  // Lane l then works on run l / 8.
  Statistics s = halved(halved(runs[0], runs[2], 16), halved(runs[1], runs[3], 16), 8);
#pragma unroll
  for (const int half : {4, 2, 1, 16, 8}) s = halved(s, s, half);
  return s;
}

/// The runs have the same count in whole rounds. Saying so saves three divisions in four.
LASTBIT_DEVICE void share_count(Squares (&/*runs*/)[kRuns]) {}
LASTBIT_DEVICE void share_count(Moments (&runs)[kRuns]) {
#pragma unroll
  for (int run = 1; run < kRuns; ++run) runs[run].count = runs[0].count;
}

LASTBIT_DEVICE float normed(const Squares& /*s*/, float scale, float x, float weight,
                            float /*bias*/) {
  return weight * (scale * x);
}
LASTBIT_DEVICE float normed(const Moments& m, float scale, float x, float weight, float bias) {
  return fma(weight, scale * (x - m.mean), bias);
}

LASTBIT_DEVICE void report(const Squares& /*s*/, float /*scale*/, const LayerNormArgs& /*args*/,
                           int64_t /*row*/) {}
LASTBIT_DEVICE void report(const Moments& m, float scale, const LayerNormArgs& args, int64_t row) {
  if (args.mean.present()) RowPacks<Mixed<1>>(args.mean, row).store(0, {m.mean});
  if (args.rstd.present()) RowPacks<Mixed<1>>(args.rstd, row).store(0, {scale});
}

template <int N>
LASTBIT_DEVICE Pack<N> parameter(const Tensor& tensor, int64_t column, float absent) {
  if (!tensor.present()) return make_pack<N>([&](int) { return absent; });
  const int64_t offset = N == 1 ? column * tensor.step() : column;
  return widen(tensor.dtype, fetch<N>(tensor.dtype, tensor.data, offset));
}

/// load(column) gives a pack of the row, and add_group(statistics, column) adds a lane's group.
template <class Statistics, class Format, class Load, class AddGroup>
LASTBIT_DEVICE void normalise(const LayerNormArgs& args, int64_t row, const Load& load,
                              const AddGroup& add_group) {
  constexpr int kLanes = Format::kLanes;
  const int64_t width = args.x.width();
  const int64_t own = int64_t{kGroup} * lane_index();
  Statistics runs[kRuns];
  int64_t first = 0;
  for (; first + kRoundWidth <= width; first += kRoundWidth) {
    share_count(runs);
#pragma unroll
    for (int64_t run = 0; run < kRuns; ++run) add_group(runs[run], first + run * kRunWidth + own);
  }
#pragma unroll
  for (int64_t run = 0; run < kRuns; ++run) {
    const int64_t column = first + run * kRunWidth + own;
    if (column < width) add_group(runs[run], column);
  }
  const Statistics total = total_of(runs);
  const float scale = norms::scale_of(total.squares, width, args.eps);
  if (lane_index() == 0) report(total, scale, args, row);

  const RowPacks<Format> y(args.y, row);
#pragma unroll 2
  for (int64_t i = int64_t{kLanes} * lane_index(); i < width; i += int64_t{kLanes} * kWarp) {
    const Pack<kLanes> x = load(i);
    const auto weight = parameter<kLanes>(args.weight, i, 1.0F);
    const auto bias = parameter<kLanes>(args.bias, i, -0.0F);
    y.store(i, make_pack<kLanes>(
                   [&](int j) { return normed(total, scale, x[j], weight[j], bias[j]); }));
  }
}

/// The row waits in shared memory, so that it is read once.
template <class Statistics, DType kType>
__global__ void staged_norm_kernel(LASTBIT_IN_PLACE LayerNormArgs args, int64_t rows) {
  constexpr int kLanes = lanes_of(kType);
  extern __shared__ uint4 shared[];
  const int64_t row = thread_index() / kWarp;
  if (row >= rows) return;
  const auto packs = static_cast<int>(args.x.width() / kLanes);
  uint4* const staged = shared + threadIdx.x / kWarp * packs;
  const uint4* const from =
      static_cast<const uint4*>(args.x.data) + offset_at<Packed<kType>>(args.x, {row, 0}) / kLanes;
  for (int i = lane_index(); i < packs; i += kWarp) start_copy(staged + i, from + i);
  close_copy_group();
  await_copy_groups<0>();
  normalise<Statistics, Packed<kType>>(
      args, row, [&](int64_t column) { return widen(kType, fetch<kLanes>(kType, staged, column)); },
      [&](Statistics& s, int64_t column) {
        const auto group = widen(kType, fetch<kGroup>(kType, staged, column));
#pragma unroll
        for (const float value : group.values) s.add(value);
      });
}

template <class Statistics>
__global__ void norm_kernel(LASTBIT_IN_PLACE LayerNormArgs args, int64_t rows) {
  const int64_t row = thread_index() / kWarp;
  if (row >= rows) return;
  const RowPacks<Mixed<1>> x(args.x, row);
  normalise<Statistics, Mixed<1>>(
      args, row, [&](int64_t column) { return x.load(column); },
      [&](Statistics& s, int64_t column) {
#pragma unroll
        for (int i = 0; i < kGroup; ++i) {
          if (column + i < args.x.width()) s.add(x.load(column + i)[0]);
        }
      });
}

template <class Statistics>
Status run_norm(const char* name, LayerNormArgs args, const Context& context) {
  if (args.mean.present()) args.mean = args.mean.unsqueeze(-1);
  if (args.rstd.present()) args.rstd = args.rstd.unsqueeze(-1);
  merge_rows({&args.x, &args.y});
  const int64_t rows = args.y.rows();
  const int64_t row_bytes = args.x.width() * size_of(args.x.dtype);
  Queue queue(name, context);
  if (row_bytes > 0 && row_bytes <= kStagedBytes &&
      are_whole_packs(lanes_of(args.x.dtype), args.x, args.weight, args.bias, args.y)) {
    const int64_t warps = clamp(kStagedBytes / 3 / row_bytes, 1, kMostWarps);
    const auto kernel =
        with_constant(args.x.dtype, [](auto type) { return staged_norm_kernel<Statistics, type>; });
    queue.launch(kernel,
                 {ceil_div(rows, warps), static_cast<int>(warps) * kWarp,
                  static_cast<size_t>(warps * row_bytes)},
                 args, rows);
  } else {
    queue.launch(norm_kernel<Statistics>, threads_for(rows * kWarp, kMostWarps * kWarp), args,
                 rows);
  }
  return queue.status();
}

}  // namespace

size_t scratch(const RmsNormArgs& /*args*/) { return 0; }
size_t scratch(const LayerNormArgs& /*args*/) { return 0; }

Status run(const RmsNormArgs& args, const Context& context) {
  return run_norm<Squares>("rms_norm", norms::as_layer_norm(args), context);
}

Status run(const LayerNormArgs& args, const Context& context) {
  return run_norm<Moments>("layer_norm", args, context);
}

}  // namespace lastbit::detail::gpu
