#include "ops/stock_model.hpp"
#include "ops/sums/common.hpp"
#include "ops/sums/reduce.hpp"

namespace lastbit::cases {

Model row_sum_model(const Subject& subject) {
  const bool mean = subject.call.at<RowSumArgs>().mean;
  const detail::SumOrder order = detail::row_sum_order(subject.input("x").dtype());
  return by_row(subject, Math::automatic, [=](Arithmetic& a, const Numbers& row) {
    const double sum = sum_of_row(a, row, order);
    return Numbers{mean ? a.mul(sum, a.div(1, a.constant(static_cast<double>(row.size())))) : sum};
  });
}

Model reduce_model(const Subject& subject) {
  const auto& args = subject.call.at<ReduceArgs>();
  const detail::StockOrder order = detail::sums::order_of(args);
  const detail::sums::Ending ending(args);
  const Statistic statistic = args.statistic;
  const bool wants_mean = subject.output == "mean";
  const auto sum_of = [=](Arithmetic& a, const Numbers& row, int64_t index) {
    const double* const factors = statistic == Statistic::norm2 ? row.data() : nullptr;
    if (statistic != Statistic::norm1) {
      if (const auto sum = a.reordered(std::ssize(row), row.data(), factors)) return *sum;
    }
    return total_of(SumModel{a, statistic}, order, index, row);
  };
  return by_row(subject, Math::automatic, [=](Arithmetic& a, const Numbers& row, int64_t index) {
    double result = 0;
    if (detail::is_variance(statistic)) {
      const auto total = total_of(WelfordModel{a}, order, index, row);
      if (wants_mean) return Numbers{row.empty() ? NAN : total.mean};
      result = a.div(total.squares, std::max(a.add(total.count, -ending.correction), 0.0));
    } else {
      result = sum_of(a, row, index);
    }
    if (statistic == Statistic::mean) {
      result = a.mul(result, a.is_float64() ? 1 / static_cast<double>(row.size()) : ending.factor);
    }
    return Numbers{ending.takes_root ? a.sqrt(result) : result};
  });
}

Model cumsum_model(const Subject& subject) {
  const bool sequential = subject.call.at<CumsumArgs>().sequential;
  const DType dtype = subject.input("x").dtype();
  return by_row(subject, Math::automatic, [=](Arithmetic& a, Numbers row) {
    if (a.is_float64()) {  // An accumulator in 16 bits is no precision to grant another kernel.
      Sum sum;
      for (double& value : row) {
        sum.add(value);
        value = a.in_any_order(sum);
      }
      return row;
    }
    const size_t span = sequential || a.has(Fault::sequential_sum) ? 1 : detail::sums::kTree;
    for (size_t first = 0; first < row.size(); first += span) {
      row[first] = a.round(dtype, a.add(row[first], first > 0 ? row[first - 1] : 0));
      for (size_t half = 1; half < span; half *= 2) {
        for (size_t i = first; i < first + span && i < row.size(); ++i) {
          if ((i & half) != 0) row[i] = a.round(dtype, a.add(row[i], row[i - i % half - 1]));
        }
      }
    }
    return row;
  });
}

}  // namespace lastbit::cases
