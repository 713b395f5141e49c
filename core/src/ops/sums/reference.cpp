#include <algorithm>

#include "backends.hpp"
#include "element.hpp"
#include "ops/sums/common.hpp"

namespace lastbit::detail {
namespace {

/// Sklansky's tree: in each round, the upper half of every run gets the lower half's last value.
void scan_tree(DType dtype, float* values, int count) {
  for (int half = 1; half < count; half *= 2) {
    for (int i = 0; i < count; ++i) {
      if ((i & half) != 0) values[i] = round_to(dtype, values[i] + values[(i & -half) - 1]);
    }
  }
}

}  // namespace

void reference::run(const RowSumArgs& args, const Launch& launch) {
  const int64_t width = args.x.width();
  const Tensor y = args.y.unsqueeze(-1);
  for_each_index(launch, y.rows(), width * kScalarCost, [&](int64_t row) {
    const float sum = sum_in(row_sum_order(args.x.dtype), width, RowOf(args.x, row));
    RowOf(y, row).set(0, sum * sums::factor_of(args));
  });
}

void reference::run(const CumsumArgs& args, const Launch& launch) {
  const int64_t width = args.x.width();
  const int span = args.sequential ? 1 : sums::kTree;
  for_each_index(launch, args.y.rows(), width * kScalarCost, [&](int64_t row) {
    const RowOf x(args.x, row);
    const RowOf y(args.y, row);
    float carried = 0;
    for (int64_t first = 0; first < width; first += span) {
      const auto count = static_cast<int>(std::min<int64_t>(span, width - first));
      float values[sums::kTree] = {round_to(args.x.dtype, x(first) + carried)};
      for (int i = 1; i < count; ++i) values[i] = x(first + i);
      scan_tree(args.x.dtype, values, count);
      for (int i = 0; i < count; ++i) y.set(first + i, values[i]);
      carried = values[count - 1];
    }
  });
}

}  // namespace lastbit::detail
