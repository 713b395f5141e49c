#pragma once

#include "element.hpp"
#include "generated/declarations.hpp"
#include "math/flavours.hpp"

namespace lastbit::detail {

inline Tensor gate_of(const SwigluArgs& args) {
  return args.x.present() ? args.x.slice(-1, 0, args.x.width() / 2) : args.gate;
}
inline Tensor value_of(const SwigluArgs& args) {
  return args.x.present() ? args.x.slice(-1, args.x.width() / 2, args.x.width()) : args.value;
}

/// In the tensors' dtype, as PyTorch's clamp leaves it.
inline float limit_of(const SwigluArgs& args, DType dtype) {
  return args.limit.has_value() ? round_to(dtype, static_cast<float>(*args.limit)) : infinity();
}

/// Whether it is round(silu(gate)) * value, which has kernels of its own.
constexpr bool is_plain(const SwigluArgs& args) {
  return args.gate_function == GateFunction::silu && !args.single_rounding && !args.limit;
}

}  // namespace lastbit::detail
