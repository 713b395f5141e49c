#pragma once

// The forward convolution's paths for special layouts; forward.cpp has the general one.

#include "simd/ops/causal_conv1d/activation.hpp"
#include "simd/ops/causal_conv1d/tiles.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// The layout [B, D, T], with vectors along the tokens.
bool suits_lines(const ConvProblem& p);
/// Writes y. Each worker has a TileSpace, with room for one filter.
void convolve_lines(const ConvProblem& p, const Launch& launch);

/// Decoding one token as models do it: dense tensors of one dtype, and a dense state in place.
bool suits_step(const ConvProblem& p);
/// Whether a step's rows are so short that several should be run as one, and lie so.
bool suits_joined_step(const ConvProblem& p);
/// Writes y and the state of some of those rows.
void step_joined(const ConvProblem& p, int64_t begin, int64_t end, const TileSpace& space,
                 Epilogue& epilogue);
/// Writes a row's y and state for up to kStepChannels; `z` is a tile. False, with nothing written,
/// if the row starts fresh or the order bias_first might have to flush.
bool try_step(const ConvProblem& p, int64_t row, int64_t first, int64_t count, float* z,
              Epilogue& epilogue);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
