#pragma once

// Runs of 8-bit floats, with any step: the vector forms of core/src/math/fp8.hpp.

#include <cstdint>

#include "math/fp8.hpp"
#include "simd/memory/copy.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// To f16, which holds every such number.
void widen_fp8(const Run& from, uint16_t* to, int64_t count);
void narrow_to_fp8(const float* from, const Run& to, int64_t count, bool saturate);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
