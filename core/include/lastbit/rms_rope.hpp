#pragma once

#include <optional>

#include "lastbit/operation.hpp"

namespace lastbit {

/// In place: RMS-normalises each head of q and k and rotates the halves of its first C channels.
struct RmsRopeArgs {
  Tensor q{};    // [B, T, H, D]
  Tensor k{};    // Optional: [B, T, Hk, D].
  Tensor cos{};  // Optional, with sin: [B or 1, T, 1, C], C even and at most D.
  Tensor sin{};
  std::optional<double> eps{};  // Required.
};
LASTBIT_DECLARE_OPERATION(rms_rope, RmsRopeArgs);

}  // namespace lastbit
