#pragma once

#include "support/array.hpp"

namespace lastbit::test {

enum class Layout : uint8_t {
  same,       // The model's strides.
  padded,     // The model's order of axes and a dense innermost one, with gaps between rows.
  irregular,  // Any order of axes, with gaps, steps and reversals.
};

/// A blank array of the model's dtype and shape. It touches the guard page before or after it, or
/// starts a few elements off a cache line. Axes of stride 0 stay so.
Array blank_like(const Tensor& model, Layout layout, Random& random);
/// The same with the model's bits.
Array relaid(const Tensor& model, Layout layout, Random& random);

/// Empty for an empty view.
Span span_of(const Tensor& tensor);

}  // namespace lastbit::test
