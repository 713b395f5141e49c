#include <algorithm>
#include <cmath>

#include "ops/softmax/order.hpp"
#include "ops/stock_model.hpp"

namespace lastbit::cases {

Model softmax_model(const Subject& subject) {
  const bool log = subject.call.at<SoftmaxArgs>().log;
  const detail::StockOrder order = detail::order_of(subject.call.at<SoftmaxArgs>());
  return by_row(subject, Math::cuda_precise, [=](Arithmetic& a, Numbers row, int64_t index) {
    double largest = -HUGE_VAL;
    for (const double value : row) largest = std::max(largest, value);
    Numbers terms;
    for (double& value : row) {
      value = a.add(value, -largest);
      terms.push_back(a.exp(value));
    }
    const double total = total_of(SumModel{a}, order, index, terms);
    const double logarithm = a.apply(Function::log_precise, total);
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = log ? a.add(row[i], -logarithm) : a.quotient(terms[i], total);
    }
    return row;
  });
}

}  // namespace lastbit::cases
