#pragma once

// The constants and element functions of the gated delta rule, for the host and for CUDA.

#include <cstdint>

#include "generated/declarations.hpp"
#include "math/flavours.hpp"
#include "math/scale.hpp"

namespace lastbit::detail {

/// What q is multiplied by.
inline float scale_of(const GatedDeltaRuleArgs& args) {
  return static_cast<float>(scale_or_default(args.scale, args.k.width()));
}

inline constexpr float kNormEpsilon = 1e-6F;

/// What q and k are divided by under `l2norm`.
LASTBIT_HOST_DEVICE float l2_norm(float sum_of_squares) {
  return sqrt(sum_of_squares + kNormEpsilon);
}

}  // namespace lastbit::detail
