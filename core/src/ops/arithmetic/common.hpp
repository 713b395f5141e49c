#pragma once

// The functions of two elements, for the host and for CUDA.

#include "lastbit/choices.hpp"
#include "math/ieee.hpp"

namespace lastbit::detail {

/// IEEE 754's `minimum`: a NaN wins, and -0 is less than +0.
LASTBIT_HOST_DEVICE float minimum(float a, float b) {
  if (a == b) return from_bits(to_bits(a) | to_bits(b));
  return a < b || is_nan(a) ? a : b;
}

LASTBIT_HOST_DEVICE float combine(BinaryFunction function, float a, float b) {
  switch (function) {
    case BinaryFunction::add:
      return a + b;
    case BinaryFunction::subtract:
      return a - b;
    case BinaryFunction::multiply:
      return a * b;
    case BinaryFunction::divide:
      return a / b;
    case BinaryFunction::minimum:
      return minimum(a, b);
    case BinaryFunction::maximum:
      return -minimum(-a, -b);
    case BinaryFunction::greater:
      return a > b ? 1.0F : 0.0F;
  }
  return not_a_number();
}

}  // namespace lastbit::detail
