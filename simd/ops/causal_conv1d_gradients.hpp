#pragma once

// The backward pass's own arithmetic, on tiles.

#include <cstdint>

#include "lastbit/causal_conv1d.hpp"
#include "simd/vectors.hpp"

namespace lastbit::detail::simd {

/// A 16-bit call rounds z before its sigmoid, so a long one looks that up.
inline constexpr int64_t kSigmoidTableSize = 65536;

struct Derivative {
  DType dtype;
  Activation activation;
  Math math;
  const float* table;  // Or null.
};

/// Where the sums of some tokens within one run go: a row of `pitch` for each tap, then the bias's.
struct RunSums {
  float* run;
  float* chunk;
  int64_t pitch;
  bool opens;   // The tokens begin the run.
  bool closes;  // They end it.
};

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// The entries [begin, end) of the table, in whole blocks.
void tabulate_sigmoid(DType dtype, Math math, int64_t begin, int64_t end, float* table);

/// g from z, which it overwrites, and from dy in x's dtype.
void differentiate(const Derivative& derivative, float* z, const void* dy, float* g, int64_t count);

/// Adds the terms of d_weight and d_bias for a filter of 2 to 4 taps. `u` begins with the history.
void add_terms(const float* g, const float* u, int64_t taps, int64_t rows, const RunSums& sums);
/// The same for one row of the sums, with a row of inputs for each token; null for the bias.
void add_terms_of_tap(const float* g, const float* const* inputs, int64_t tap, int64_t rows,
                      const RunSums& sums);

void add_floats(const float* terms, float* sums, int64_t count);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
