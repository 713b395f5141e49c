#pragma once

#include <cstdint>

#include "lastbit/silu_pad_frames.hpp"
#include "math/flavours.hpp"

namespace lastbit::detail {

constexpr Math math_of(const SiluPadFramesArgs& args) {
  return resolve(args.math, args.x.dtype == DType::f16 ? Math::cuda_precise : Math::cuda_fast);
}

/// Mirrors an index that lies outside [0, length) about the edge, which is not repeated.
template <class Index>
constexpr Index reflect(Index index, Index length) {
  if (index < 0) return -index;
  return index < length ? index : 2 * (length - 1) - index;
}

}  // namespace lastbit::detail
