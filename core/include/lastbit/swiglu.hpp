#pragma once

#include "lastbit/operation.hpp"

namespace lastbit {

/// y = round(silu(gate)) * value. Give either `x`, or `gate` and `value`.
struct SwigluArgs {
  Tensor x{};                   // [..., 2D]: gate, then value.
  Tensor gate{};                // [..., D]
  Tensor value{};               // [..., D]
  Tensor y{};                   // [..., D]. May be gate, value or the gate half of x.
  Math math = Math::automatic;  // cuda_fast.
};
LASTBIT_DECLARE_OPERATION(swiglu, SwigluArgs);

}  // namespace lastbit
