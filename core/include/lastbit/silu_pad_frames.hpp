#pragma once

#include <cstdint>

#include "lastbit/operation.hpp"

namespace lastbit {

/// SiLU of video frames, padded by reflection, after `front` frames of zeros.
struct SiluPadFramesArgs {
  Tensor x{};  // [batch * frames, C, 1, H, W]
  Tensor y{};  // [batch, C, front + frames, H + 2 * padding, W + 2 * padding]
  int64_t batch = 0;
  int64_t frames = 0;
  int64_t padding = 0;  // 0, or below H and W.
  int64_t front = 0;
  Math math = Math::automatic;  // cuda_precise for float16, otherwise cuda_fast.
};
LASTBIT_DECLARE_OPERATION(silu_pad_frames, SiluPadFramesArgs);

}  // namespace lastbit
