#pragma once

// Tiles of vectors that stay in registers. A sizeless vector cannot be an array's element, so there
// each is a variable of its own. Every index must be a constant once the loops are unrolled.

#include <array>
#include <utility>

#include "simd/memory/vectors.hpp"

/// Follows the parameters of a lambda that takes or holds such vectors.
#define LASTBIT_INLINED __attribute__((always_inline)) HWY_ATTR

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

inline constexpr int kVectorRegisters = HWY_TARGET == HWY_AVX2 ? 16 : 32;

/// Calls body(i) for each i below `kCount`, as a `std::integral_constant`.
template <int kCount, class Body>
HWY_INLINE void unrolled(const Body& body) {
  [&]<int... kIndices>(std::integer_sequence<int, kIndices...>) LASTBIT_INLINED {
    (body(std::integral_constant<int, kIndices>()), ...);
  }
  (std::make_integer_sequence<int, kCount>());
}

#if HWY_HAVE_SCALABLE
template <class V, int kCount>
struct Registers {
  std::array<V*, kCount> vectors;
  HWY_INLINE V& operator[](int index) const { return *vectors[index]; }
};
#endif

/// Calls body(tile), where tile[i] is a vector for each i below `kCount`, at first zero.
template <int kCount, class D, class Body, class... Made>
HWY_INLINE void with_registers(D d, const Body& body, [[maybe_unused]] Made&... made) {
#if HWY_HAVE_SCALABLE
  if constexpr (sizeof...(Made) == kCount) {
    const Registers<hn::Vec<D>, kCount> tile{{&made...}};
    body(tile);
  } else {
    hn::Vec<D> next = hn::Zero(d);
    with_registers<kCount>(d, body, made..., next);
  }
#else
  hn::Vec<D> tile[kCount];
  unrolled<kCount>([&](int index) LASTBIT_INLINED { tile[index] = hn::Zero(d); });
  body(tile);
#endif
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
