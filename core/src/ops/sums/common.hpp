#pragma once

#include <cstdint>

#include "lastbit/sums.hpp"
#include "math/dot.hpp"

namespace lastbit::detail::sums {

/// What a row's sum is multiplied by.
constexpr float factor_of(const RowSumArgs& args) {
  return args.mean ? 1.0F / static_cast<float>(args.x.width()) : 1.0F;
}

/// `cumsum`'s tree spans this many elements.
inline constexpr int kTree = 32;

}  // namespace lastbit::detail::sums
