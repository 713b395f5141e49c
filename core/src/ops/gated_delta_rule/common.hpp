#pragma once

// The constants and element functions of the gated delta rule, for the host and for CUDA.

#include <cstdint>

#include "generated/declarations.hpp"
#include "math/flavours.hpp"

namespace lastbit::detail {

/// What q is multiplied by.
inline float scale_of(const GatedDeltaRuleArgs& args) {
  if (args.scale.has_value()) return static_cast<float>(*args.scale);
  if (args.k.width() == 0) return 1.0F;
  // K^-0.5 by Newton's method: a double's square root is a libm call on small processors.
  const auto width = static_cast<double>(args.k.width());
  auto root = static_cast<double>(1.0F / sqrt(static_cast<float>(width)));
  for (int step = 0; step < 2; ++step) root += 0.5 * root * (1 - width * root * root);
  return static_cast<float>(root);
}

inline constexpr float kNormEpsilon = 1e-6F;

/// What q and k are divided by under `l2norm`.
LASTBIT_HOST_DEVICE float l2_norm(float sum_of_squares) {
  return sqrt(sum_of_squares + kNormEpsilon);
}

}  // namespace lastbit::detail
