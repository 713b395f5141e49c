#pragma once

// The forward convolution for the layout [B, D, T], with vectors along the tokens.

#include "simd/ops/causal_conv1d_tiles.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

bool suits_lines(const ConvProblem& p);
/// Writes y. Each worker has the scratch of TileSizes, with room for one filter.
void convolve_lines(const ConvProblem& p, const Launch& launch);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
