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

template <DType kType>
void sum_short_rows(const RowSumArgs& args, const RowGroup& group) {
  const VF factor = splat(sums::factor_of(args));
  float totals[kAcross];
  for (int64_t row = 0; row < group.rows; row += pair_lanes()) {
    VF a, b;
    sum_across<kType>(static_cast<const Raw<kType>*>(group.x.data) + row, group.x.step,
                      args.x.width(), a, b);
    store_in_order<kType>(hn::Mul(factor, a), hn::Mul(factor, b), totals + row);
  }
  store_per_row(totals, group, args.y);
}

RowGroups groups_of(const RowSumArgs& args) {
  return {args.x, {}, 1, 3 * row_sum_order(args.x.dtype).long_row};
}

}  // namespace

Scratch scratch(const RowSumArgs& args) { return groups_of(args).scratch(); }

void run(const RowSumArgs& args, const Launch& launch) {
  const RowGroups groups = groups_of(args);
  const auto sum = with_dtype(args.x.dtype, [&]<DType kType>() HWY_ATTR {
    return groups.across() ? sum_short_rows<kType> : sum_rows<kType>;
  });
  groups.for_each(launch, 1, [&](const RowGroup& group) { sum(args, group); });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
