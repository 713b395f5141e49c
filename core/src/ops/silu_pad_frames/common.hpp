#pragma once

#include <cstdint>

#include "generated/declarations.hpp"
#include "math/flavours.hpp"

namespace lastbit::detail {

/// Mirrors an index that lies outside [0, length) about the edge, which is not repeated.
template <class Index>
constexpr Index reflect(Index index, Index length) {
  if (index < 0) return -index;
  return index < length ? index : 2 * (length - 1) - index;
}

}  // namespace lastbit::detail
