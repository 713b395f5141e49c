#pragma once

// Whether two tensors agree under the case format's rules, and by how much they differ.

#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "cases/array.hpp"

namespace lastbit::cases {

/// Bit for bit with all NaNs equal, or the rule for outputs without a fixed order of summation.
struct Rule {
  bool inexact = false;
  /// A share of the largest magnitude. Without it a Verdict decides, which `compare` leaves to
  /// its caller.
  std::optional<double> tolerance{};
  std::optional<DType> intermediates{};  // The 16-bit dtype that the kernel may round to.
};

/// What another order of short sums leaves, as a share of the largest magnitude.
double default_tolerance(DType dtype);

/// The bins of the histogram: distances in ULP of the tensor's dtype, then the two kinds of
/// difference that have none.
inline constexpr std::array<const char*, 10> kBinNames = {
    "0", "1", "2", "3-4", "5-8", "9-16", "17-256", ">256", "sign of zero", "non-finite"};

struct Difference {
  int64_t position = -1;  // Row-major; -1 if nothing differs.
  uint64_t actual_bits = 0;
  uint64_t reference_bits = 0;
  double ulp = 0;  // Infinite if a side is NaN or infinite.
};

/// Errors are actual minus reference, over the pairs in which both are finite.
struct Comparison {
  Encoding encoding;
  Dims shape;
  int64_t count = 0;
  int64_t differing = 0;
  std::array<int64_t, kBinNames.size()> histogram{};
  Difference first;
  Difference worst;  // By ULP; under the inexact rule by absolute error.
  double max_abs_error = 0;
  int64_t farthest_at = 0;  // The position of the largest absolute error, or of a non-finite one.
  double squared_error = 0;
  double largest_magnitude = 0;  // Of the actual values. Set only if some differ.
  double mean_signed_error = 0;
  /// The mean of |actual| - |reference| in ULP, which truncation takes to about -0.5.
  double mean_magnitude_ulp = 0;
  std::optional<double> tolerance;  // Set if it decided.
  std::string failure;              // Which rule is broken; empty if none.

  bool passed() const { return failure.empty(); }
  /// Whether it passed with differences, under a tolerance above `default_tolerance`.
  bool passed_loosely() const;
};

/// Whether two bit patterns count as equal.
inline bool same_value(DType dtype, uint64_t first, uint64_t second) {
  return Encoding{dtype}.same(first, second);
}

/// `actual` is the tensor under test, as a case file's output is. Refuses different shapes or
/// dtypes. Calls `visit` for each difference, in order. Mapped pages are released on the way.
Comparison compare(const Array& actual, const Array& reference, const Rule& rule = {},
                   const std::function<void(const Difference&)>& visit = {});

}  // namespace lastbit::cases
