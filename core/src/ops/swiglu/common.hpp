#pragma once

#include "generated/declarations.hpp"
#include "math/flavours.hpp"

namespace lastbit::detail {

inline Tensor gate_of(const SwigluArgs& args) {
  return args.x.present() ? args.x.slice(-1, 0, args.x.width() / 2) : args.gate;
}
inline Tensor value_of(const SwigluArgs& args) {
  return args.x.present() ? args.x.slice(-1, args.x.width() / 2, args.x.width()) : args.value;
}

}  // namespace lastbit::detail
