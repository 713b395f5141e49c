#pragma once

// The rounding errors of a right kernel, drawn at random. A model that runs in float64 with these
// added shows how far each value may stray, with every cancellation and correlation of its terms.

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "cases/array.hpp"
#include "generator/random.hpp"

namespace lastbit::cases {

/// What the error of a sum depends on, whatever its order.
struct Sum {
  double count = 0;
  double total = 0;
  double squares = 0;
  double magnitudes = 0;
  double factor_squares = 0;

  void add(double term) {
    ++count;
    total += term;
    squares += term * term;
    magnitudes += std::abs(term);
  }
  void add(double a, double b) {
    add(a * b);
    factor_squares += a * a + b * b;
  }
  /// About the largest partial sum of any order.
  double size() const { return std::sqrt(squares + total * total); }
};

class Noise {
 public:
  /// A whole step of float32 and not half, since hardware may truncate.
  static constexpr double kStep = 0x1p-23;
  static constexpr double kTiny = std::numeric_limits<float>::min();

  /// `intermediates` is the 16-bit dtype to which the kernel may round on its way, if any.
  Noise(int64_t seed, std::optional<DType> intermediates)
      : random_(seed), intermediates_(intermediates) {}

  /// Moves `value` by up to `reach` either way. Past float32's range it overflows.
  double blurred(double value, double reach) {
    if (!(std::abs(value) <= std::numeric_limits<float>::max())) return value * HUGE_VAL;
    return value + reach * 0x1p-63 * static_cast<double>(static_cast<int64_t>(random_.next()));
  }

  double in_float32(double value) {
    return value == 0 ? value : blurred(value, kStep * std::max(std::abs(value), kTiny));
  }

  /// A GPU's functions flush their subnormal results. So do half of the draws, and the others
  /// shrink them.
  double flushed(double value) {
    return std::abs(value) < kTiny ? value * std::max(blurred(0, 1), 0.0) : value;
  }

  /// After so many roundings to `dtype`. A value that the dtype holds has none.
  double rounded(DType dtype, double value, int roundings = 1) {
    const double nearest = value_of(dtype, bits_of(dtype, static_cast<float>(value)));
    if (!std::isfinite(nearest)) return nearest;
    if (roundings == 1 && nearest == value) return value;
    const double size = std::max<double>(std::abs(value), smallest_normal(dtype) / kMeanShare);
    return blurred(value, std::sqrt(roundings) * half_step(dtype) * size);
  }

  double narrowed(double value, int roundings) {
    return intermediates_ && value != 0 ? rounded(*intermediates_, value, roundings) : value;
  }

  /// The error of a sum in any order, as a share of its size, in an accumulator of so many
  /// `digits`. Rounding to nearest adds up as the root of the count, and truncation in proportion
  /// to it.
  static double share_of_sum(double count, int digits = 24) {
    return std::ldexp(1.5 * std::sqrt(count) + count / 32, -digits);
  }

  double summed(const Sum& sum, int digits) {
    if (sum.magnitudes == 0) return sum.total;
    if (sum.magnitudes > std::numeric_limits<float>::max()) return sum.total * HUGE_VAL;
    const double total = blurred(sum.total, share_of_sum(sum.count, digits) * (sum.size() + kTiny));
    if (!intermediates_) return total;
    // Each term may be rounded. In a product that is both factors, and the result too.
    const double tiny = smallest_normal(*intermediates_);
    const double squares = sum.factor_squares == 0 ? sum.squares
                                                   : 2 * sum.squares + sum.total * sum.total +
                                                         tiny * tiny * sum.factor_squares;
    return blurred(total, half_step(*intermediates_) * std::sqrt(squares));
  }

 private:
  /// A step between two floats, relative to them, is on average this share of the largest.
  static constexpr double kMeanShare = 0.72;

  static double half_step(DType dtype) {
    return kMeanShare / static_cast<double>(2 << info_of(dtype).fraction_bits);
  }

  Random random_;
  std::optional<DType> intermediates_;
};

}  // namespace lastbit::cases
