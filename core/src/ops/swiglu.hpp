#pragma once

#include "lastbit/swiglu.hpp"
#include "math/flavours.hpp"

namespace lastbit::detail {

constexpr Math math_of(const SwigluArgs& args) { return resolve(args.math, Math::cuda_fast); }

inline Tensor gate_of(const SwigluArgs& args) {
  return args.x.present() ? args.x.slice(-1, 0, args.x.width() / 2) : args.gate;
}
inline Tensor value_of(const SwigluArgs& args) {
  return args.x.present() ? args.x.slice(-1, args.x.width() / 2, args.x.width()) : args.value;
}

}  // namespace lastbit::detail
