#pragma once

// From the convolution's sums to its outputs.

#include <cstdint>

#include "ops/causal_conv1d/problem.hpp"
#include "simd/ops/causal_conv1d/layouts.hpp"
#include "simd/ops/causal_conv1d/pipeline.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// A tile of sums, and grids of x's dtype whose step is 1.
struct Outputs {
  const float* z;
  int64_t rows;
  int64_t columns;  // In whole pairs. With the rows, at most kTileArea elements.
  Grid y;
  Grid residual;  // y again if the problem has none.
  bool stream;
  bool tiny;  // Whether `has_tiny` found anything among the sums' operands.
};

/// Applies the activation, adds the residual, rounds and stores.
///
/// A 16-bit SiLU is stored from an estimate. The few elements whose rounding that leaves in doubt
/// are collected, computed by the definition many at a time, and overwritten. So outputs are final
/// only after `settle`.
class Epilogue {
 public:
  explicit Epilogue(const ConvProblem& problem) : p_(problem) {}

  void write(Outputs outputs, Lookahead& lookahead);
  void settle() {
    if (doubts_ > 0) correct_doubts();
  }

 private:
  template <DType kType>
  void write_as(const Outputs& outputs, Lookahead& lookahead);
  template <DType kType, bool kResidual>
  void write_estimates(const Outputs& outputs, Lookahead& lookahead);
  /// False if it met a sum beyond the estimate's range that it was not prepared for.
  template <DType kType, bool kResidual, bool kSaturates>
  bool try_estimates(const Outputs& given, Lookahead& lookahead);
  /// The tile's elements i and i + 1.
  void add_doubt(const Outputs& outputs, int64_t i);
  void correct_doubts();

  const ConvProblem& p_;
  bool saturates_ = false;  // Whether the last tile had such a sum.
  int64_t doubts_ = 0;
  float z_[kMathPiece];
  uint16_t residuals_[kMathPiece];
  uint16_t* targets_[kMathPiece / 2];
};

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
