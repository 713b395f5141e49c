// A row's sums depend on each other, so lanes run across rows, in tiles that are transposed.

#include <algorithm>

#include "merge_rows.hpp"
#include "ops/sums/common.hpp"
#include "simd/memory/grid.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

constexpr int64_t kTileLength = kTileArea / kMaxPairLanes;
static_assert(kTileLength % sums::kTree == 0);

/// Scans one vector's rows of a tile, in runs of `span`. Returns the last sums.
template <DType kType>
VF scan_lanes(Raw<kType>* tile, int64_t length, int64_t span, VF carried) {
  const auto at = [&](int64_t i) HWY_ATTR { return load<kType>(tile + i * kMaxPairLanes); };
  const auto add = [&](int64_t i, VF addend) HWY_ATTR {
    const VF sum = round_to<kType>(hn::Add(at(i), addend));
    store<kType>(sum, tile + i * kMaxPairLanes);
    return sum;
  };
  const auto scan_tree = [&](int64_t first, auto size) HWY_ATTR {
    const int64_t count = size;
    carried = add(first, carried);
    HWY_UNROLL(5)
    for (int64_t half = 1; half < count; half *= 2) {
      HWY_UNROLL(16)
      for (int64_t middle = half; middle < count; middle += 2 * half) {
        const VF lower = at(first + middle - 1);
        for (int64_t i = middle; i < std::min<int64_t>(middle + half, count); ++i)
          carried = add(first + i, lower);
      }
    }
  };
  for (int64_t first = 0; first < length; first += span) {
    // With a constant count, the many short loops leave no branches.
    const int64_t count = std::min(span, length - first);
    count == sums::kTree ? scan_tree(first, std::integral_constant<int64_t, sums::kTree>())
                         : scan_tree(first, count);
  }
  return carried;
}

template <DType kType>
void scan_rows(const Grid& x, const Grid& y, int64_t rows, int64_t width, int64_t span) {
  HWY_ALIGN Raw<kType> tile[kTileArea];
  HWY_ALIGN float carried[kMaxPairLanes] = {};
  const Grid transposed{tile, kType, 1, kMaxPairLanes};
  if (rows % lanes() != 0) std::fill_n(tile, std::min(width, kTileLength) * kMaxPairLanes, 0);
  for (int64_t first = 0; first < width; first += kTileLength) {
    const int64_t length = std::min(kTileLength, width - first);
    copy_grid(x.at(0, first), transposed, rows, length);
    for (int64_t row = 0; row < rows; row += lanes()) {
      hn::Store(scan_lanes<kType>(tile + row, length, span, hn::Load(df, carried + row)), df,
                carried + row);
    }
    copy_grid(transposed, y.at(0, first), rows, length);
  }
}

}  // namespace

Scratch scratch(const CumsumArgs& /*args*/) { return {}; }

void run(const CumsumArgs& args, const Launch& launch) {
  Tensor x = args.x.rank == 1 ? args.x.unsqueeze(0) : args.x;
  Tensor y = args.y.rank == 1 ? args.y.unsqueeze(0) : args.y;
  merge_rows({&x, &y});
  const auto scan = with_dtype(x.dtype, []<DType kType>() HWY_ATTR { return scan_rows<kType>; });
  const int64_t neighbours = x.shape[x.rank - 2];
  const auto work = [&](int64_t first, int64_t end, int /*worker*/) {
    for (int64_t rows = 0; first < end; first += rows) {
      rows = std::min({kMaxPairLanes, end - first, neighbours - first % neighbours});
      scan(rows_at(x, first), rows_at(y, first), rows, x.width(),
           args.sequential ? 1 : sums::kTree);
    }
  };
  for_each_range(launch, x.rows(), 8 * x.width(), work, kMaxPairLanes);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
