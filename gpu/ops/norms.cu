// A team takes a row. Its first warp finds the statistics, each lane for one lane of all four runs.

#include "gpu/rows.cuh"
#include "gpu/staging.cuh"
#include "gpu/team.cuh"
#include "ops/norms/common.hpp"

namespace lastbit::detail::gpu {
namespace {

using norms::kGroup;
using norms::kRuns;
using norms::Moments;
using norms::Squares;

static_assert(norms::kRun == kWarp && kRuns == 4, "`total_of` has these halvings written out");
constexpr int kRunWidth = norms::kRun * kGroup;
constexpr int kRoundWidth = kRuns * kRunWidth;
constexpr int kThreads = 128;
/// Up to this size a row has a warp, and up to the next a block with the row in shared memory.
constexpr int64_t kWarpBytes = 2 << 10;
constexpr int64_t kStagedBytes = 47 << 10;

/// The statistics whose members are function(first's, second's).
template <class Function>
LASTBIT_DEVICE Squares by_member(Squares first, Squares second, const Function& function) {
  return {function(first.squares, second.squares)};
}
template <class Function>
LASTBIT_DEVICE Moments by_member(Moments first, Moments second, const Function& function) {
  return {function(first.count, second.count), function(first.mean, second.mean),
          function(first.squares, second.squares)};
}

/// One halving of two lists. The lower lanes go on with the first, and the upper with the second.
template <class Statistics>
LASTBIT_DEVICE Statistics halved(Statistics first, Statistics second, int half) {
  const bool is_upper = (lane_index() & half) != 0;
  const auto pick = [&](float if_lower, float if_upper) { return is_upper ? if_upper : if_lower; };
  const Statistics other = by_member(second, first, [&](float if_lower, float if_upper) {
    return __shfl_xor_sync(kWholeWarp, pick(if_lower, if_upper), half);
  });
  Statistics lower = by_member(first, other, pick);
  lower += by_member(other, second, pick);
  return lower;
}

template <class Statistics>
LASTBIT_DEVICE Statistics total_of(const Statistics (&runs)[kRuns]) {
  // Lane l then works on run l / 8.
  Statistics s = halved(halved(runs[0], runs[2], 16), halved(runs[1], runs[3], 16), 8);
#pragma unroll
  for (int i = 0; i < 5; ++i) s = halved(s, s, i < 3 ? 4 >> i : 128 >> i);  // 4, 2, 1, 16, 8.
  return s;
}

/// The runs have the same count in whole rounds. Saying so saves three divisions in four.
LASTBIT_DEVICE void share_count(Squares (&/*runs*/)[kRuns]) {}
LASTBIT_DEVICE void share_count(Moments (&runs)[kRuns]) {
#pragma unroll
  for (int run = 1; run < kRuns; ++run) runs[run].count = runs[0].count;
}

LASTBIT_DEVICE float mean_of(const Squares& /*squares*/) { return 0; }
LASTBIT_DEVICE float mean_of(const Moments& moments) { return moments.mean; }

template <int N>
LASTBIT_DEVICE Pack<N> parameter(const Tensor& tensor, int64_t column, float absent) {
  if (!tensor.present()) return make_pack<N>([&](int) { return absent; });
  const int64_t offset = N == 1 ? column * tensor.step() : column;
  return widen(tensor.dtype, fetch<N>(tensor.dtype, tensor.data, offset));
}

/// add_group(statistics, column) adds a lane's group of elements.
template <class Statistics, class AddGroup>
LASTBIT_DEVICE Statistics statistics_of(int64_t width, const AddGroup& add_group) {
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
  return total_of(runs);
}

/// load(column) gives a pack of the row.
template <class Statistics, class Format, bool kIsBlock, class Load, class AddGroup>
LASTBIT_DEVICE void normalise(const LayerNormArgs& args, const Load& load,
                              const AddGroup& add_group) {
  constexpr int kLanes = Format::kLanes;
  constexpr bool kCentres = std::is_same_v<Statistics, Moments>;
  const Team<kIsBlock> team;
  const int64_t width = args.x.width();
  float2 found = {};
  if (team.member < kWarp) {
    const auto total = statistics_of<Statistics>(width, add_group);
    found = {mean_of(total), norms::scale_of(total.squares, width, args.eps)};
  }
  found = team.shared_by_first(found);
  const float mean = found.x;
  const float scale = found.y;
  if (kCentres && team.member == 0) {
    if (args.mean.present()) RowPacks<Mixed<1>>(args.mean, team.index()).store(0, {mean});
    if (args.rstd.present()) RowPacks<Mixed<1>>(args.rstd, team.index()).store(0, {scale});
  }
  const RowPacks<Format> y(args.y, team.index());
#pragma unroll 2
  for (int64_t i = int64_t{kLanes} * team.member; i < width; i += int64_t{kLanes} * team.size) {
    const Pack<kLanes> x = load(i);
    const auto weight = parameter<kLanes>(args.weight, i, 1.0F);
    const auto bias = kCentres ? parameter<kLanes>(args.bias, i, -0.0F) : weight;
    y.store(i, make_pack<kLanes>([&](int j) {
              return kCentres ? fma(weight[j], scale * (x[j] - mean), bias[j])
                              : weight[j] * (scale * x[j]);
            }));
  }
}

/// The row waits in shared memory, so that it is read once.
template <class Statistics, DType kType, bool kIsBlock>
__global__ void staged_norm_kernel(LASTBIT_IN_PLACE LayerNormArgs args, int64_t rows) {
  constexpr int kLanes = lanes_of(kType);
  extern __shared__ uint4 shared[];
  const Team<kIsBlock> team;
  if (team.index() >= rows) return;
  const auto packs = static_cast<int>(args.x.width() / kLanes);
  uint4* const staged = shared + team.place() * packs;
  const uint4* const from = static_cast<const uint4*>(args.x.data) +
                            offset_at<Packed<kType>>(args.x, {team.index(), 0}) / kLanes;
  for (int i = team.member; i < packs; i += team.size) start_copy(staged + i, from + i);
  close_copy_group();
  await_copy_groups<0>();
  team.meet();
  normalise<Statistics, Packed<kType>, kIsBlock>(
      args, [&](int64_t column) { return widen(kType, fetch<kLanes>(kType, staged, column)); },
      [&](Statistics& s, int64_t column) {
        const auto group = widen(kType, fetch<kGroup>(kType, staged, column));
#pragma unroll
        for (const float value : group.values) s.add(value);
      });
}

template <class Statistics>
__global__ void norm_kernel(LASTBIT_IN_PLACE LayerNormArgs args, int64_t rows) {
  if (Team<false>().index() >= rows) return;
  const RowPacks<Mixed<1>> x(args.x, Team<false>().index());
  normalise<Statistics, Mixed<1>, false>(
      args, [&](int64_t column) { return x.load(column); },
      [&](Statistics& s, int64_t column) {
#pragma unroll
        for (int i = 0; i < kGroup; ++i) {
          if (column + i < args.x.width()) s.add(x.load(column + i)[0]);
        }
      });
}

template <class Statistics>
void run_norm(LayerNormArgs args, Queue& queue) {
  if (args.mean.present()) args.mean = args.mean.unsqueeze(-1);
  if (args.rstd.present()) args.rstd = args.rstd.unsqueeze(-1);
  merge_rows({&args.x, &args.y});
  const int64_t rows = args.y.rows();
  const int64_t row_bytes = args.x.width() * size_of(args.x.dtype);
  if (row_bytes == 0 || row_bytes > kStagedBytes ||
      !are_whole_packs(lanes_of(args.x.dtype), args.x, args.weight, args.bias, args.y)) {
    return queue.launch(norm_kernel<Statistics>, threads_for(rows * kWarp, kThreads), args, rows);
  }
  const int64_t teams = row_bytes <= kWarpBytes ? kThreads / kWarp : 1;
  const auto kernel = with_constant(args.x.dtype, [&](auto type) {
    return teams == 1 ? staged_norm_kernel<Statistics, type, true>
                      : staged_norm_kernel<Statistics, type, false>;
  });
  const int threads = teams > 1 || row_bytes > 4 * kWarpBytes ? kThreads : kThreads / 2;
  queue.launch(kernel, {ceil_div(rows, teams), threads, static_cast<size_t>(teams * row_bytes)},
               args, rows);
}

}  // namespace

void run(const RmsNormArgs& args, Queue& queue) {
  run_norm<Squares>(norms::as_layer_norm(args), queue);
}

void run(const LayerNormArgs& args, Queue& queue) { run_norm<Moments>(args, queue); }

}  // namespace lastbit::detail::gpu
