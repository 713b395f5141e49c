#pragma once

// The backward pass's own arithmetic, on tiles.

#include <cstdint>

#include "ops/causal_conv1d/problem.hpp"
#include "simd/ops/causal_conv1d/layouts.hpp"
#include "simd/ops/causal_conv1d/pipeline.hpp"

namespace lastbit::detail::simd {

/// Where the sums of some tokens within one run go: a row of `pitch` for each tap, then the bias's.
struct RunSums {
  float* run;
  float* chunk;
  int64_t pitch;
  bool opens;        // The tokens begin the run.
  bool closes;       // They end it.
  bool opens_chunk;  // The run is its chunk's first.
};

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// The tile g from the tile z, which it may overwrite, and from a grid of dy whose step is 1.
/// `table` is a `sigmoid_table`, or null.
void differentiate(const ConvProblem& p, const uint32_t* table, float* z, const Grid& dy, float* g,
                   int64_t rows, int64_t columns, Lookahead& lookahead);

/// Adds the terms of d_weight and d_bias for a filter of 2 to 4 taps. `u` begins with the history.
void add_terms(const float* g, const float* u, int64_t taps, int64_t rows, const RunSums& sums,
               Lookahead& lookahead);
/// The same for one row of the sums, with a row of inputs for each token; null for the bias.
void add_terms_of_tap(const float* g, const float* const* inputs, int64_t tap, int64_t rows,
                      const RunSums& sums);

void add_floats(const float* terms, float* sums, int64_t count);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
