#pragma once

// Sums in a fixed order that vectors of any width and a GPU's warps can all follow.

#include <cstdint>

#include "math/orders.hpp"

namespace lastbit::detail {

/// Joins the upper half of a list to the lower until one value is left.
template <class Value>
Value halve(Value* values, int count) {
  for (int half = count / 2; half > 0; half /= 2) {
    for (int j = 0; j < half; ++j) values[j] += values[j + half];
  }
  return values[0];
}

/// The sum of x(i), for i below `width`.
template <class Terms>
float sum_in(SumOrder order, int64_t width, const Terms& x) {
  float lanes[kMostSumLanes] = {};
  const bool is_long = width >= order.long_row;
  for (int64_t i = 0; !is_long && i < width; ++i) lanes[i & (order.lanes - 1)] += x(i);
  const int64_t whole = width & -order.group;
  for (int lane = 0; is_long && lane < order.lanes; ++lane) {
    for (int member = 0; member < order.group; ++member) {
      float sum = 0;
      for (int64_t i = lane * order.group + member; i < whole; i += order.lanes * order.group)
        sum += x(i);
      if (member == 0 && whole + lane < width) sum += x(whole + lane);
      lanes[lane] += sum;
    }
  }
  return halve(lanes, order.lanes);
}

/// The sum of a(i) * b(i): term i joins accumulator i mod 32, and the accumulators fold in halves.
template <class A, class B>
float dot32(int64_t count, const A& a, const B& b) {
  float sums[32] = {};
  for (int64_t i = 0; i < count; ++i) sums[i % 32] = fma(a(i), b(i), sums[i % 32]);
  return halve(sums, 32);
}

inline constexpr int64_t kDotRun = 16;

/// The sum of a(i) * b(i): each run of 16 terms is chained from +0, and the runs are added in
/// order.
template <class A, class B>
LASTBIT_HOST_DEVICE float dot16(int64_t count, const A& a, const B& b) {
  float total = 0;
  for (int64_t first = 0; first < count; first += kDotRun) {
    float run = 0;
    for (int64_t i = first; i < count && i < first + kDotRun; ++i) run = fma(a(i), b(i), run);
    total = total + run;
  }
  return total;
}

}  // namespace lastbit::detail
