#pragma once

#include <cstdint>
#include <optional>

#include "math/ieee.hpp"

namespace lastbit::detail {

/// What multiplies the product of a query and a key of `width` channels: by default width^-0.5.
inline double scale_or_default(std::optional<double> scale, int64_t width) {
  if (scale.has_value()) return *scale;
  if (width == 0) return 1;
  // By Newton's method: a double's square root is a libm call on small processors.
  const auto count = static_cast<double>(width);
  auto root = static_cast<double>(1.0F / sqrt(static_cast<float>(count)));
  for (int step = 0; step < 2; ++step) root += 0.5 * root * (1 - count * root * root);
  return root;
}

}  // namespace lastbit::detail
