#pragma once

#include "lastbit/operation.hpp"

namespace lastbit {

/// Rounds x to bf16 and rotates the two halves of its first C channels, in bf16 arithmetic.
struct CastRopeArgs {
  Tensor x{};    // [B, T, H, D]
  Tensor cos{};  // Optional, with sin: [B or 1, T, 1, C], C even and at most D.
  Tensor sin{};
  Tensor y{};  // [B, T, H, D] in bf16. May be x.
};
LASTBIT_DECLARE_OPERATION(cast_rope, CastRopeArgs);

}  // namespace lastbit
