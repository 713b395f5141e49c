#pragma once

// Judging an inexact output that has no explicit tolerance. docs/reference/case-format.md states
// the rules.

#include <cstdint>
#include <optional>
#include <string>

#include "cases/case.hpp"
#include "cases/compare.hpp"

namespace lastbit::cases {

/// A value's limit is so many deviations of a right kernel's error, and its own rounding.
inline constexpr double kDeviations = 8;
/// A right kernel may misround as many values as errors this much above the expected ones would.
inline constexpr double kRoundingMargin = 1.5;
/// The mean signed error that passes in any case, in deviations. Truncation has 0.45 to 1.7.
inline constexpr double kLeastBiasLimit = 0.25;

struct Verdict {
  struct Value {
    int64_t position = -1;
    double actual = 0;
    double exact = 0;
    double error = 0;  // Infinite if a side is not finite.
    double limit = 0;

    bool passed() const { return error <= limit; }
    /// How much of its limit it uses.
    double use() const { return error == 0 || std::isinf(limit) ? 0 : error / limit; }
  };

  /// Without a formula, the reference stands for the exact result.
  bool has_formula = true;
  Value tightest{};
  /// The rest is set for outputs that were rounded to 16 bits or fewer, and counts a sample of a
  /// large one.
  int64_t sampled = 0;
  int64_t misrounded = 0;
  int64_t most_misrounded = 0;
  double bias = 0;  // The mean error of the magnitudes, in deviations.
  double most_bias = 0;
  double spread = 0;  // The mean size of the errors, in deviations. Only a formula sets it.
  double most_spread = 0;

  void consider(const Value& value) {
    if (tightest.position < 0 || value.use() > tightest.use()) tightest = value;
  }
  /// Which rule is broken; empty if none.
  std::string failure(const Dims& shape) const;
};

/// The gap between the floats around `magnitude`.
double step_at(const Encoding& encoding, double magnitude);
/// An error in the direction away from zero, in deviations of the noise and the store together.
double outward_error(double value, double right, double deviation, double step);

/// Against the exact result of the case's formula. `reference` is lastbit's output, whose values
/// always pass. The unit around the position `focus` is judged first.
Verdict judge_by_formula(const Case& contents, const std::string& output, const Array& reference,
                         int64_t focus, int threads);

/// Against a second tensor. The neighbours in a value's row stand for the size of its terms.
Verdict judge_by_neighbours(const Array& actual, const Array& reference,
                            std::optional<DType> intermediates);

}  // namespace lastbit::cases
