#pragma once

#include "lastbit/operation.hpp"

namespace lastbit {

/// y = round(branch * scale) + residual.
struct ResidualArgs {
  Tensor branch{};    // [..., D]
  Tensor scale{};     // [D], in any float dtype.
  Tensor residual{};  // As branch.
  Tensor y{};         // As branch. May be branch or residual.
};
LASTBIT_DECLARE_OPERATION(residual, ResidualArgs);

}  // namespace lastbit
