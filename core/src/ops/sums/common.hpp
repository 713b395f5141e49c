#pragma once

#include <cstdint>

#include "lastbit/sums.hpp"
#include "math/dot.hpp"

namespace lastbit::detail::sums {

/// `row_sum` deals a row out to 32 lanes: one element at a time if it is shorter than this, and
/// otherwise in groups of 16 bytes.
inline constexpr int64_t kLongRow = 128;
constexpr int group_of(DType dtype) { return dtype == DType::f32 ? 4 : 8; }

/// Of x(i), for i below `width`.
template <class Terms>
float sum_of(const Terms& x, int64_t width, int group) {
  float lanes[32] = {};
  if (width < kLongRow) {
    for (int64_t i = 0; i < width; ++i) lanes[i % 32] += x(i);
    return halve<32>(lanes);
  }
  const int64_t whole = width - width % group;
  for (int lane = 0; lane < 32; ++lane) {
    for (int member = 0; member < group; ++member) {
      float sum = 0;
      for (int64_t i = lane * group + member; i < whole; i += 32 * group) sum += x(i);
      if (member == 0 && whole + lane < width) sum += x(whole + lane);
      lanes[lane] += sum;
    }
  }
  return halve<32>(lanes);
}

/// What a row's sum is multiplied by.
constexpr float factor_of(const RowSumArgs& args) {
  return args.mean ? 1.0F / static_cast<float>(args.x.width()) : 1.0F;
}

/// `cumsum`'s tree spans this many elements.
inline constexpr int kTree = 32;

}  // namespace lastbit::detail::sums
