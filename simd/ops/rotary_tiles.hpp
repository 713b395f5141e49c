#pragma once

// RoPE for heads that are few, narrow or strided. The heads of several tokens lie back to back in a
// *tile*, beside tables with an entry for each element, so that vectors run across heads and
// tokens:
//
//     y[i] = x[i] * cos[i] + partner * sin[i]     partner = -x[i + distance] or x[i - distance]

#include <cstddef>
#include <cstdint>

#include "launch.hpp"
#include "simd/memory/vectors.hpp"

namespace lastbit::detail::simd {

enum class RotaryFormula : uint8_t {
  plain,
  rounded_products,
  cast,        // The same, after rounding the heads and the tables to bf16.
  normalised,  // An RMS norm, and then one fused multiply-add.
};

/// What the three operations ask for.
struct RotaryProblem {
  RotaryFormula formula;
  Tensor x;
  Tensor y;
  Tensor cos;  // [B or 1, rows, entries], or absent.
  Tensor sin;
  int64_t pairs;
  Tensor positions{};
  bool interleaved = false;
  float eps = 0;
};

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Whether tiles are faster than a kernel that prepares each token's tables for its heads.
bool suits_tiles(const Tensor& x, const Tensor& y);
void rotate_in_tiles(RotaryProblem problem, const Launch& launch);
Scratch scratch_of_tiles();

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
