#pragma once

#include <cstdint>

#include "generated/declarations.hpp"
#include "math/flavours.hpp"

namespace lastbit::detail {

/// The index in [0, length) that stands for one which may lie outside; negative for a zero.
template <class Index>
constexpr Index source_of(PadMode mode, Index index, Index length) {
  if (index >= 0 && index < length) return index;
  if (mode == PadMode::zeros) return -1;
  if (mode == PadMode::replicate) return index < 0 ? 0 : length - 1;
  return index < 0 ? -index : 2 * (length - 1) - index;
}

}  // namespace lastbit::detail
