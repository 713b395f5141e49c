#pragma once

#include <cstdint>

#include "lastbit/norms.hpp"
#include "math/orders.hpp"
#include "math/sfu.hpp"

namespace lastbit::detail::norms {

inline constexpr int kLanes = norm_order().lanes;
inline constexpr int kGroup = norm_order().group;
inline constexpr int kRun = norm_order().run;
inline constexpr int kRuns = kLanes / kRun;
inline constexpr int64_t kRound = int64_t{kLanes} * kGroup;

/// Welford's running statistics.
struct Moments {
  float count = 0;
  float mean = 0;
  float squares = 0;  // Of the distances from the mean.

  LASTBIT_HOST_DEVICE void add(float x) {
    count = count + 1.0F;
    const float distance = x - mean;
    mean = fma(distance, 1.0F / count, mean);
    squares = fma(distance, x - mean, squares);
  }

  LASTBIT_HOST_DEVICE void operator+=(const Moments& upper) {
    const float total = upper.count + count;
    const float reciprocal = total > 0 ? 1.0F / total : 0.0F;
    const float distance = mean - upper.mean;
    const float share = count * reciprocal;
    mean = fma(upper.count * reciprocal, upper.mean, share * mean);
    squares = fma((distance * distance) * upper.count, share, upper.squares + squares);
    count = total;
  }
};

/// The same interface for RMSNorm, whose mean stays 0.
struct Squares {
  float squares = 0;

  LASTBIT_HOST_DEVICE void add(float x) { squares = fma(x, x, squares); }
  LASTBIT_HOST_DEVICE void operator+=(const Squares& upper) { squares = squares + upper.squares; }
};

LASTBIT_HOST_DEVICE float scale_of(float squares, int64_t width, double eps) {
  return rsqrt_approx(squares / static_cast<float>(width) + static_cast<float>(eps));
}

/// Both norms take these arguments inside the backends.
constexpr LayerNormArgs as_layer_norm(const RmsNormArgs& args) {
  return {.x = args.x, .weight = args.weight, .y = args.y, .eps = args.eps};
}

}  // namespace lastbit::detail::norms
