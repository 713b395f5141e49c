#pragma once

#include <cstdint>

#include "lastbit/sums.hpp"
#include "math/stock_sum.hpp"

namespace lastbit::detail::sums {

constexpr int64_t whole_rows(const ReduceArgs& args) { return args.rows.value_or(args.x.rows()); }

constexpr StockOrder order_of(const ReduceArgs& args) {
  const int64_t width = args.x.width();
  return stock_reduction_order({args.order, args.statistic, size_of(args.x.dtype), whole_rows(args),
                                width, args.offset, args.pitch.value_or(width)});
}

/// The last step, from a row's total to its result.
struct Ending {
  float factor = 1;
  float correction;
  bool takes_root;

  explicit Ending(const ReduceArgs& args)
      : correction(static_cast<float>(args.correction)),
        takes_root(args.statistic == Statistic::norm2 || args.statistic == Statistic::std) {
    if (args.statistic != Statistic::mean) return;
    const int64_t rows = args.order == ReduceOrder::fixed ? 1 : whole_rows(args);
    factor =
        static_cast<float>(rows) / static_cast<float>(saturating_product(rows, args.x.width()));
  }

  LASTBIT_HOST_DEVICE float result(float sum) const {
    return takes_root ? sqrt(sum) : sum * factor;
  }
  LASTBIT_HOST_DEVICE float result(const Welford& total) const {
    return result(total.squares / (total.count > correction ? total.count - correction : 0.0F));
  }

  static LASTBIT_HOST_DEVICE float mean(float /*sum*/) { return not_a_number(); }
  static LASTBIT_HOST_DEVICE float mean(const Welford& total) {
    return total.count == 0 ? not_a_number() : total.mean;
  }
};

/// Calls body(rule) with the statistic's rule.
template <class Body>
void with_rule(Statistic statistic, const Body& body) {
  is_variance(statistic) ? body(WelfordRule{}) : body(SumRule{statistic});
}

}  // namespace lastbit::detail::sums
