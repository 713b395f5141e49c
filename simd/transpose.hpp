#pragma once

#include <cstdint>

#include "simd/grid.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// `copy_grid` from dense rows to dense columns of the same dtype. False, with nothing written, if
/// the grids are otherwise or too small for vectors.
bool transpose(const Grid& from, const Grid& to, int64_t rows, int64_t columns, bool stream);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
