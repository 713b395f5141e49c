#pragma once

// What the models of operations on whole rows share.

#include <type_traits>
#include <vector>

#include "diagnosis/model.hpp"
#include "math/orders.hpp"

namespace lastbit::cases {

using Numbers = std::vector<double>;

/// A model in which each row of `x` is a unit. `results(arithmetic, row)` gives the output's values
/// for it: as many as the row has, or one. It may take the row's index as a third argument.
template <class Results>
Model by_row(const Subject& subject, Math math, Results results) {
  const Array& x = subject.input("x");
  const int64_t width = x.view.width();
  const int64_t count = subject.actual.size() / x.view.rows();
  const auto run = [=, &x](Arithmetic& a, int64_t unit, const Emit& emit) {
    Numbers row;
    for (int64_t i = 0; i < width; ++i) row.push_back(a.load(x, unit * width + i));
    int64_t position = unit * count;
    if constexpr (std::is_invocable_v<Results, Arithmetic&, Numbers>) {
      row = results(a, std::move(row));
    } else {
      row = results(a, std::move(row), unit);
    }
    for (const double value : row) emit(position++, value);
  };
  return {x.dtype(), math, x.view.rows(), [=](int64_t i) { return i / count; }, run};
}

/// Joins the upper half of a list to the lower until one value is left.
template <class T, class Join>
T halved(std::vector<T> list, const Join& join) {
  for (size_t half = list.size() / 2; half > 0; half /= 2) {
    for (size_t j = 0; j < half; ++j) list[j] = join(list[j], list[j + half]);
  }
  return list[0];
}

/// Term i joins accumulator i mod `count`, and those are halved.
inline double sum_by_lanes(Arithmetic& a, const Numbers& terms, size_t count) {
  Numbers lanes(a.has(Fault::sequential_sum) ? 1 : count);
  for (size_t i = 0; i < terms.size(); ++i) {
    lanes[i % lanes.size()] = a.join(lanes[i % lanes.size()], terms[i]);
  }
  return halved(lanes, [&](double lower, double upper) { return a.join(lower, upper); });
}

/// What each lane makes of a long row.
inline Numbers lane_sums(Arithmetic& a, const Numbers& row, detail::SumOrder order) {
  const auto group = static_cast<size_t>(order.group);
  Numbers sums(order.lanes * group);
  const size_t whole = row.size() - row.size() % group;
  for (size_t i = 0; i < row.size(); ++i) {
    double& sum = sums[i < whole ? i % sums.size() : (i - whole) * group];
    sum = a.join(sum, row[i]);
  }
  Numbers lanes(order.lanes);
  for (size_t i = 0; i < sums.size(); ++i) lanes[i / group] = a.join(lanes[i / group], sums[i]);
  return lanes;
}

inline double sum_of_row(Arithmetic& a, const Numbers& row, detail::SumOrder order) {
  if (const auto sum = a.reordered(std::ssize(row), row.data())) return *sum;
  const bool grouped = std::ssize(row) >= order.long_row && !a.has(Fault::sequential_sum);
  return sum_by_lanes(a, grouped ? lane_sums(a, row, order) : row, order.lanes);
}

}  // namespace lastbit::cases
