#pragma once

#include "lastbit/norms.hpp"
#include "simd/loops/row_groups.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Either norm of a group that comes transposed.
void normalise_across(const LayerNormArgs& args, bool centred, const float* weight,
                      const float* bias, const RowGroup& group);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
