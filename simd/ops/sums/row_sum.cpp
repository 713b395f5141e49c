#include "simd/ops/sums/order.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

template <DType kType>
void sum_rows(const RowSumArgs& args, const RowGroup& group) {
  const int64_t width = args.x.width();
  const float factor = sums::factor_of(args);
  float totals[kMaxGroupRows];
  for (int64_t row = 0; row < group.rows; ++row) {
    const auto* x = group.x.element<Raw<kType>>(row);
    totals[row] = factor * sum_of_row<kType>(x, width);
  }
  store_per_row(totals, group, args.y);
}

}  // namespace

Scratch scratch(const RowSumArgs& args) { return RowGroups(args.x, {}, 1).scratch(); }

void run(const RowSumArgs& args, const Launch& launch) {
  const auto sum =
      with_dtype(args.x.dtype, [](auto type) HWY_ATTR { return sum_rows<decltype(type)::value>; });
  RowGroups(args.x, {}, 1).for_each(launch, 1, [&](const RowGroup& group) { sum(args, group); });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
