#pragma once

#include "lastbit/operation.hpp"

namespace lastbit {

/// y = function(x), computed in float32. `identity` converts between dtypes.
struct ElementwiseArgs {
  Tensor x{};
  Tensor divisor{};  // For `div_full` only: x's shape and dtype.
  Tensor y{};        // x's shape, in any float dtype (described as x's). May be x.
  Function function = Function::identity;
};
LASTBIT_DECLARE_OPERATION(elementwise, ElementwiseArgs);

}  // namespace lastbit
