#pragma once

// Decoding one token as models do it: dense tensors of one dtype, and a short state in place.

#include "simd/ops/causal_conv1d_activation.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// The most channels of one `try_step`.
inline constexpr int64_t kStepChannels = 1024;

bool suits_step(const ConvProblem& p);
/// Writes a row's y and state for some channels; `z` is a tile. False, with nothing written, if the
/// order bias_first might have to flush.
bool try_step(const ConvProblem& p, int64_t row, int64_t first, int64_t count, float* z,
              Epilogue& epilogue);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
