#include "gpu/rows.cuh"
#include "ops/sums/common.hpp"

namespace lastbit::detail::gpu {
namespace {

constexpr int kThreads = 128;
/// The packs that a thread asks for before it waits.
constexpr int kAhead = 8;

/// Up to N elements from `column` on, and zeros beyond the row's end.
template <int N, class Format>
LASTBIT_DEVICE Pack<N> load_some(const RowPacks<Format>& x, int64_t column, int64_t width) {
  if constexpr (Format::kLanes == N) {
    return widen(x.dtype(), column < width ? x.bits(column) : Bits<N>{});
  } else {
    return make_pack<N>([&](int i) { return column + i < width ? x.load(column + i)[0] : 0.0F; });
  }
}

/// A lane's share of a long row. Adding +0 changes no sum that began at +0.
template <int kGroup, class Format>
LASTBIT_DEVICE float sum_of_groups(const Tensor& tensor, int64_t row) {
  constexpr int kSteps = Format::kLanes == 1 ? 1 : kAhead;
  const RowPacks<Format> x(tensor, row);
  const int64_t whole = tensor.width() - tensor.width() % kGroup;
  Pack<kGroup> sums = {};
  for (int64_t first = int64_t{kGroup} * lane_index(); first < whole;
       first += int64_t{kSteps} * kWarp * kGroup) {
    Pack<kGroup> packs[kSteps];
#pragma unroll
    for (int64_t i = 0; i < kSteps; ++i) {
      packs[i] = load_some<kGroup>(x, first + i * kWarp * kGroup, whole);
    }
#pragma unroll
    for (const Pack<kGroup>& pack : packs) {
      sums = make_pack<kGroup>([&](int i) { return sums[i] + pack[i]; });
    }
  }
  if (whole + lane_index() < tensor.width()) sums[0] += RowOf(tensor, row)(whole + lane_index());
  float sum = 0;
#pragma unroll
  for (const float member : sums.values) sum += member;
  return sum;
}

/// A warp for each row.
template <int kGroup, class Format>
__global__ void row_sum_kernel(LASTBIT_IN_PLACE Tensor x, LASTBIT_IN_PLACE Tensor y, int64_t rows,
                               int64_t long_row, float factor) {
  const int64_t row = thread_index() / kWarp;
  if (row >= rows) return;
  float sum = 0;
  if (x.width() < long_row) {
    const RowPacks<Mixed<1>> short_row(x, row);
    for (int i = lane_index(); i < x.width(); i += kWarp) sum += short_row.load(i)[0];
  } else {
    sum = sum_of_groups<kGroup, Format>(x, row);
  }
  sum = fold_lanes(sum);
  if (lane_index() == 0) RowPacks<Mixed<1>>(y, row).store(0, {sum * factor});
}

/// The lanes that share one of `cumsum`'s trees, and the elements of each.
constexpr int kTreeLanes = 8;
constexpr int kLeaves = sums::kTree / kTreeLanes;

LASTBIT_DEVICE Pack<kLeaves> scan_tree(DType dtype, Pack<kLeaves> v, float carried) {
  const int lane = lane_index() % kTreeLanes;
  if (lane == 0) v[0] = round_to(dtype, v[0] + carried);
  const auto odd = rounded(dtype, Pack<2>{v[1] + v[0], v[3] + v[2]});
  const auto upper = rounded(dtype, Pack<2>{v[2] + odd[0], odd[1] + odd[0]});
  v = {v[0], odd[0], upper[0], upper[1]};
#pragma unroll
  for (int half = 1; half < kTreeLanes; half *= 2) {
    const float lower = __shfl_sync(kWholeWarp, v[kLeaves - 1], (lane & -half) - 1, kTreeLanes);
    if ((lane & half) == 0) continue;
    v = rounded(dtype, make_pack<kLeaves>([&](int i) { return v[i] + lower; }));
  }
  return v;
}

template <class Format>
__global__ void tree_cumsum_kernel(LASTBIT_IN_PLACE CumsumArgs args, int64_t rows) {
  constexpr int kSteps = Format::kLanes == 1 ? 1 : kAhead;
  const int64_t row = thread_index() / kTreeLanes;
  // Lanes without a row still take part in the shuffles.
  const int64_t width = row < rows ? args.x.width() : 0;
  const RowPacks<Format> x(args.x, row);
  const RowPacks<Format> y(args.y, row);
  const int64_t own = int64_t{kLeaves} * (lane_index() % kTreeLanes);
  float carried = 0;
  for (int64_t first = 0; first < args.x.width(); first += int64_t{kSteps} * sums::kTree) {
    Pack<kLeaves> packs[kSteps];
#pragma unroll
    for (int64_t i = 0; i < kSteps; ++i) {
      packs[i] = load_some<kLeaves>(x, first + i * sums::kTree + own, width);
    }
#pragma unroll
    for (int64_t i = 0; i < kSteps; ++i) {
      const int64_t column = first + i * sums::kTree + own;
      const Pack<kLeaves> sums = scan_tree(x.dtype(), packs[i], carried);
      carried = __shfl_sync(kWholeWarp, sums[kLeaves - 1], kTreeLanes - 1, kTreeLanes);
#pragma unroll
      for (int j = 0; j < kLeaves; j += Format::kLanes) {
        if (column + j < width) y.store(column + j, part_of<Format::kLanes>(sums, j));
      }
    }
  }
}

/// A thread for each row: along an outer axis, neighbouring rows are neighbours in memory.
__global__ void sequential_cumsum_kernel(LASTBIT_IN_PLACE CumsumArgs args, int64_t rows) {
  if (thread_index() >= rows) return;
  const RowPacks<Mixed<1>> x(args.x, thread_index());
  const RowPacks<Mixed<1>> y(args.y, thread_index());
  float sum = 0;
  for (int64_t first = 0; first < args.x.width(); first += kAhead) {
    const Pack<kAhead> pack = load_some<kAhead>(x, first, args.x.width());
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      sum = round_to(x.dtype(), pack[i] + sum);
      if (first + i < args.x.width()) y.store(first + i, {sum});
    }
  }
}

}  // namespace

void run(const RowSumArgs& args, Queue& queue) {
  Tensor x = args.x;
  Tensor y = args.y.unsqueeze(-1);
  merge_rows({&x, &y});
  const bool packed = is_packable(x, lanes_of(x.dtype));
  const auto kernel = with_constant(x.dtype, [&](auto type) {
    constexpr SumOrder kOrder = row_sum_order(type);
    static_assert(kOrder.lanes == kWarp);
    return packed ? row_sum_kernel<kOrder.group, Packed<type>>
                  : row_sum_kernel<kOrder.group, Mixed<1>>;
  });
  queue.launch(kernel, threads_for(y.size() * kWarp, kThreads), x, y, y.size(),
               row_sum_order(x.dtype).long_row, sums::factor_of(args));
}

void run(const CumsumArgs& given, Queue& queue) {
  CumsumArgs args = given;
  merge_rows({&args.x, &args.y});
  const int64_t rows = args.y.size() == 0 ? 0 : args.y.rows();
  if (args.sequential) {
    return queue.launch(sequential_cumsum_kernel, threads_for(rows, kThreads), args, rows);
  }
  const auto tuned = with_constant(
      args.x.dtype, [](auto type) { return tree_cumsum_kernel<Packed<type, kLeaves>>; });
  queue.launch(are_whole_packs(kLeaves, args.x, args.y) ? tuned : tree_cumsum_kernel<Mixed<1>>,
               threads_for(rows * kTreeLanes, 2 * kWarp), args, rows);
}

}  // namespace lastbit::detail::gpu
