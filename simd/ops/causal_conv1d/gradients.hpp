#pragma once

// The backward pass's own arithmetic, on tiles.

#include <cstdint>

#include "ops/causal_conv1d/problem.hpp"
#include "simd/ops/causal_conv1d/sums.hpp"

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

HWY_INLINE VF silu_gradient(VF z, VF s, VF dy) {
  const VF one = splat(1.0F);
  return hn::Mul(hn::Mul(dy, s), hn::MulAdd(z, hn::Sub(one, s), one));
}

HWY_INLINE VF open_sum(const RunSums& sums, int64_t tap, int64_t i) {
  return sums.opens ? hn::Zero(df) : hn::LoadU(df, sums.run + tap * sums.pitch + i);
}

HWY_INLINE void close_sum(const RunSums& sums, int64_t tap, int64_t i, VF sum) {
  const int64_t at = tap * sums.pitch + i;
  if (sums.closes) {
    const VF earlier = sums.opens_chunk ? hn::Zero(df) : hn::LoadU(df, sums.chunk + at);
    hn::StoreU(hn::Add(earlier, sum), df, sums.chunk + at);
  } else {
    hn::StoreU(sum, df, sums.run + at);
  }
}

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

/// One run of tokens well inside a sequence, in 16 bits, with SiLU and a short filter. The grids
/// have x's dtype and a step of 1.
struct InnerRun {
  Grid x;   // From W - 1 tokens before the run to as many after it.
  Grid dy;  // From W - 1 tokens after its beginning.
  Grid dx;
  float* g;  // Of its first W - 1 tokens. They are replaced by the next run's.
  RunSums sums;
};

/// All of the above at once, in registers. Each lookahead takes a
/// step for every pair.
void differentiate_run(const ConvProblem& p, const Filter& filter, const uint32_t* table,
                       const InnerRun& run, Lookahead& next_x, Lookahead& next_dy);

void add_floats(const float* terms, float* sums, int64_t count);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
