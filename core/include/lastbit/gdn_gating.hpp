#pragma once

#include "lastbit/operation.hpp"

namespace lastbit {

/// g = -exp(A_log) * softplus(a + dt_bias) and beta_out = sigmoid(b).
struct GdnGatingArgs {
  Tensor a{};         // [rows, H]
  Tensor b{};         // [rows, H]
  Tensor A_log{};     // [H]
  Tensor dt_bias{};   // [H]
  Tensor g{};         // [rows, H] in float32.
  Tensor beta_out{};  // As b.
  double beta = 1.0;  // The softplus's sharpness: finite and not zero.
  double threshold = 20.0;
  Math math = Math::automatic;  // cuda_fast.
};
LASTBIT_DECLARE_OPERATION(gdn_gating, GdnGatingArgs);

}  // namespace lastbit
