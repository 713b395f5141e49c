#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/softmax/order.hpp"
#include "ops/stock_model.hpp"

namespace lastbit::cases {

Model softmax_model(const Subject& subject) {
  const bool log = subject.call.at<SoftmaxArgs>().log;
  const detail::StockOrder order = detail::order_of(subject.call.at<SoftmaxArgs>());
  return by_row(subject, Math::cuda_precise, [=](Arithmetic& a, Numbers row, int64_t index) {
    const size_t width = row.size();
    if (!std::has_single_bit(width) && a.has(Fault::zero_padding)) row.resize(std::bit_ceil(width));
    double largest = -HUGE_VAL;
    for (const double value : row) largest = std::max(largest, value);
    Numbers terms;
    for (double& value : row) {
      // A kernel may multiply both by log2(e) before it subtracts.
      value = a.blurred(a.add(value, -largest), Noise::kStep * std::abs(largest));
      terms.push_back(a.narrowed(a.exp(a.narrowed(value))));
    }
    const auto reordered = a.reordered(std::ssize(terms), terms.data());
    const double total =
        a.narrowed(reordered ? *reordered : total_of(SumModel{a}, order, index, terms));
    row.resize(width);
    const double logarithm = a.apply(Function::log_precise, total);
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = log ? a.add(row[i], -logarithm) : a.quotient(terms[i], total);
    }
    return row;
  });
}

}  // namespace lastbit::cases
