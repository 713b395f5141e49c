#pragma once

// The pieces of kernels that keep a filter of 2 to 4 taps in registers.

#include <cstdint>

#include "simd/ops/causal_conv1d/sums.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Calls a lambda of the form []<DType kType, int kTaps>(), for a short filter.
template <class Body>
HWY_INLINE void with_dtype_and_taps(DType dtype, int64_t taps, const Body& body) {
  with_dtype(dtype, [&]<DType kType>() HWY_ATTR {
    if (taps == 4) return body.template operator()<kType, 4>();
    if (taps == 3) return body.template operator()<kType, 3>();
    return body.template operator()<kType, 2>();
  });
}

/// One vector of the pair that load_pair gives.
template <DType kType, int kHalf>
HWY_INLINE VF load_half(const Raw<kType>* from) {
  VF a;
  VF b;
  load_pair<kType>(from, a, b);
  return kHalf == 0 ? a : b;
}

/// Inputs and weights are counted from the newest, 0. Those that the filter lacks are ignored.
template <int kTaps>
HWY_INLINE VF chain(VF start, VF u3, VF w3, VF u2, VF w2, VF u1, VF w1, VF u0, VF w0, VF end) {
  VF z = start;
  if constexpr (kTaps > 3) z = hn::MulAdd(u3, w3, z);
  if constexpr (kTaps > 2) z = hn::MulAdd(u2, w2, z);
  return hn::Add(hn::MulAdd(u0, w0, hn::MulAdd(u1, w1, z)), end);
}

template <int kTaps>
HWY_INLINE const float* weight_of_age(const Filter& filter, int age) {
  return filter.weights + (age < kTaps ? kTaps - 1 - age : 0) * filter.tap_step;
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
