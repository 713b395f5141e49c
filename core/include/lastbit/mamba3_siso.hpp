#pragma once

#include <cstdint>

#include "lastbit/operation.hpp"

namespace lastbit {

enum class AngleMode : uint8_t {
  raw,           // theta += Angles * DT
  tanh_wrapped,  // theta += tanh(Angles) * pi * DT, wrapped into [0, 2 pi), as in mamba_ssm.
};

/// The first four parts come together or not at all. With `gamma` it is a stream state, which
/// continues a sequence with the bits of one call; all zeros is then a fresh sequence.
struct Mamba3State {
  Tensor angle{};  // [sequences, H, A], float32 on output.
  Tensor ssm{};    // [sequences, H, P, N], float32 on output.
  Tensor k{};      // [sequences, H, N], K's dtype on output.
  Tensor v{};      // [sequences, H, P], V's dtype on output.
  Tensor gamma{};  // [sequences, H], float32.
};

/// The single-input, single-output scan of Mamba-3.
struct Mamba3SisoArgs {
  Tensor Q{};           // [B, L, Hq, N], Hq dividing H.
  Tensor K{};           // [B, L, Hq, N]
  Tensor V{};           // [B, L, H, P]
  Tensor ADT{};         // [B, H, L]
  Tensor DT{};          // [B, H, L]
  Tensor Trap{};        // [B, H, L]
  Tensor Q_bias{};      // [H, N]
  Tensor K_bias{};      // [H, N]
  Tensor Angles{};      // [B, L, H, A], 2A <= N.
  Tensor D{};           // Optional: [H].
  Tensor Z{};           // Optional: [B, L, H, P].
  Tensor cu_seqlens{};  // Optional: [sequences + 1], from 0 to L, with B = 1.
  Mamba3State initial_state{};
  Tensor y{};  // As V.
  /// Optional, in either form; each part may be the initial state's. It is described as a stream
  /// state if either state has a `gamma`. L = 0 converts a stream state to the four-part form.
  Mamba3State final_state{};
  AngleMode angles = AngleMode::raw;
  Math math = Math::automatic;  // cuda_precise.
};
LASTBIT_DECLARE_OPERATION(mamba3_siso, Mamba3SisoArgs);

}  // namespace lastbit
