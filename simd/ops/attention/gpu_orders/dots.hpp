#pragma once

// attend::dot for some rows and a panel of columns, by the matrix product's tensor-core method.

#include <cstddef>
#include <cstdint>

#include "carver.hpp"
#include "ops/attention/recipe.hpp"
#include "simd/ops/matmul/parts.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

class Dots {
 public:
  /// With room for so many rows, of so many terms.
  Dots(const attend::Recipe& r, int64_t rows, int64_t terms, Carver<>& carver);

  /// Takes the left operands: rows of floats, `pitch` apart, that the dtype holds exactly.
  void set_rows(const float* a, int64_t pitch, int64_t rows, attend::Terms terms);
  /// Continues `sums`, a pair for each row, with their products with `b`, whose rows are terms.
  void add(const Grid& b, int64_t columns, float* sums) const;
  /// The same for some of the terms, from a whole step on. Not for float32.
  void add_terms(attend::Span terms, const Grid& b, int64_t columns, float* sums) const;

 private:
  void add_in_tf32(const Grid& b, int64_t columns, float* sums) const;

  const attend::Recipe& r_;
  Method method_;
  std::byte* prepared_;
  // For float32.
  float* parts_ = nullptr;  // The high and low parts of the rows, and later of a panel.
  float* panel_ = nullptr;
  float* own_sums_ = nullptr;

  int64_t rows_ = 0;
  attend::Terms terms_{};
};

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
