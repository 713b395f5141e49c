#include "ops/row_model.hpp"
#include "ops/sums/common.hpp"

namespace lastbit::cases {

Model row_sum_model(const Subject& subject) {
  const bool mean = subject.call.at<RowSumArgs>().mean;
  const detail::SumOrder order = detail::row_sum_order(subject.input("x").dtype());
  return by_row(subject, Math::automatic, [=](Arithmetic& a, const Numbers& row) {
    const double sum = sum_of_row(a, row, order);
    return Numbers{mean ? a.mul(sum, a.div(1, a.constant(static_cast<double>(row.size())))) : sum};
  });
}

Model cumsum_model(const Subject& subject) {
  const bool sequential = subject.call.at<CumsumArgs>().sequential;
  const DType dtype = subject.input("x").dtype();
  return by_row(subject, Math::automatic, [=](Arithmetic& a, Numbers row) {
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
