#pragma once

#include <cstdint>

#include "lastbit/sums.hpp"

namespace lastbit::detail::sums {

/// `row_sum` deals a row out to 32 lanes: one element at a time if it is shorter than this, and
/// otherwise in groups of 16 bytes.
inline constexpr int64_t kLongRow = 128;
constexpr int group_of(DType dtype) { return dtype == DType::f32 ? 4 : 8; }

/// What a row's sum is multiplied by.
constexpr float factor_of(const RowSumArgs& args) {
  return args.mean ? 1.0F / static_cast<float>(args.x.width()) : 1.0F;
}

/// `cumsum`'s tree spans this many elements.
inline constexpr int kTree = 32;

}  // namespace lastbit::detail::sums
