#pragma once

// The rules of core/src/math/stock_sum.hpp once more, in Arithmetic.

#include <cmath>

#include "math/stock_sum.hpp"
#include "ops/row_model.hpp"

namespace lastbit::cases {

struct SumModel {
  using Value = double;
  Arithmetic& a;
  Statistic statistic = Statistic::sum;

  double take(double sum, double x) const {
    if (statistic == Statistic::norm2) return a.accumulate(x, x, sum);
    return a.join(sum, statistic == Statistic::norm1 ? std::abs(x) : x);
  }
  double join(double lower, double upper) const { return a.join(lower, upper); }
};

struct WelfordModel {
  struct Value {
    double squares;
    double mean;
    double count;
  };
  Arithmetic& a;

  Value take(const Value& old, double x) const {
    const double distance = a.add(x, -old.mean);
    const double mean = a.add(old.mean, a.div(distance, old.count + 1));
    return {a.accumulate(distance, a.add(x, -mean), old.squares), mean, old.count + 1};
  }

  Value join(const Value& lower, const Value& upper) const {
    if (lower.count == 0 || upper.count == 0) return lower.count == 0 ? upper : lower;
    const double count = a.add(lower.count, upper.count);
    const double distance = a.add(upper.mean, -lower.mean);
    const double share = a.div(upper.count, count);
    return {a.fma(a.mul(a.mul(distance, distance), lower.count), share,
                  a.join(lower.squares, upper.squares)),
            a.fma(distance, share, lower.mean), count};
  }
};

/// Of the row with this index.
template <class Rule>
typename Rule::Value total_of(const Rule& rule, detail::StockOrder order, int64_t index,
                              const Numbers& row) {
  if (rule.a.has(Fault::sequential_sum)) order = {};
  return detail::total_in(order, order.cut(index, std::ssize(row)), rule,
                          [&](int64_t i) { return row[static_cast<size_t>(i)]; });
}

}  // namespace lastbit::cases
