#pragma once

#include <optional>

#include "lastbit/operation.hpp"

namespace lastbit {

/// The recurrence of Gated DeltaNet, for prefill and decoding alike.
struct GatedDeltaRuleArgs {
  Tensor q{};     // [B, T, H, K]
  Tensor k{};     // [B, T, H, K]
  Tensor v{};     // [B, T, HV, V], H dividing HV.
  Tensor g{};     // [B, T, HV]: the logarithm of the decay.
  Tensor beta{};  // [B, T, HV]
  /// Optional: [N, HV, K, V]. For a state stored as [N, HV, V, K] pass a transposed view.
  Tensor initial_state{};
  Tensor cu_seqlens{};     // Optional: [sequences + 1], from 0 to T, with B = 1.
  Tensor state_indices{};  // Optional: [sequences] distinct slots; negative is padding (y = 0).
  Tensor y{};              // As v.
  /// Optional: [N, HV, K, V] in float32. May be initial_state. With state_indices the call works
  /// in place: final_state is then absent or that same view, and is described as that view.
  Tensor final_state{};
  std::optional<double> scale{};  // K^-0.5.
  bool l2norm = false;
  Math math = Math::automatic;  // cuda_fast.
};
LASTBIT_DECLARE_OPERATION(gated_delta_rule, GatedDeltaRuleArgs);

}  // namespace lastbit
