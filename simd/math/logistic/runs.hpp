#pragma once

#include <cstdint>

#include "lastbit/math.hpp"
#include "simd/memory/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Sigmoid or SiLU from one dense run to another of the same dtype. `count` is a multiple of
/// pair_lanes(), and `stream` is as in `write`.
using LogisticRun = void (*)(Math math, const void* x, void* y, int64_t count, bool stream);

LogisticRun sigmoid_run(DType dtype);
LogisticRun silu_run(DType dtype);

/// Of an element, as in Launch::workers_for.
constexpr int64_t logistic_cost(DType dtype, Math math) {
  return dtype == DType::f32 && math != Math::portable ? 16 : 4;
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
