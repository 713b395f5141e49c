#pragma once

// How a thread finds its work, and works with its warp.

#include <bit>
#include <cstdint>
#include <type_traits>

#include "element.hpp"
#include "gpu/runtime.hpp"

#define LASTBIT_DEVICE __device__ __forceinline__
/// A kernel's parameter that is read in place, even through a reference.
#define LASTBIT_IN_PLACE const __grid_constant__

namespace lastbit::detail::gpu {

inline constexpr unsigned kWholeWarp = 0xFFFFFFFF;

LASTBIT_DEVICE int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
LASTBIT_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % kWarp); }

// By value, unlike the standard ones: device code cannot refer to a constant of the host's.
constexpr int64_t least(int64_t first, int64_t second) { return first < second ? first : second; }
constexpr int64_t most(int64_t first, int64_t second) { return first < second ? second : first; }
constexpr int64_t clamp(int64_t value, int64_t low, int64_t high) {
  return least(most(value, low), high);
}

template <class Integer>
struct Division {
  Integer quotient;
  Integer remainder;
};

/// A GPU has no integer division, so numbers that are not negative are multiplied by a reciprocal.
template <class Integer>
class BasicDivisor {
 public:
  explicit BasicDivisor(int64_t value) : value_(static_cast<Integer>(most(value, 1))) {
    const auto divisor = static_cast<uint64_t>(value_);
    shift_ = static_cast<int>(std::bit_width(divisor - 1));
    const __uint128_t excess = (uint64_t{1} << shift_) - divisor;
    multiplier_ = static_cast<Unsigned>((excess << 8 * sizeof(Integer)) / divisor + 1);
  }

  constexpr Integer value() const { return value_; }

  LASTBIT_DEVICE Division<Integer> divide(Integer number) const {
    const auto bits = static_cast<Unsigned>(number);
    const auto quotient = static_cast<Integer>((high_product(bits, multiplier_) + bits) >> shift_);
    return {quotient, number - quotient * value_};
  }

 private:
  using Unsigned = std::make_unsigned_t<Integer>;
  static LASTBIT_DEVICE uint32_t high_product(uint32_t a, uint32_t b) { return __umulhi(a, b); }
  static LASTBIT_DEVICE uint64_t high_product(uint64_t a, uint64_t b) { return __umul64hi(a, b); }

  Integer value_;
  Unsigned multiplier_;
  int shift_;
};
using Divisor = BasicDivisor<int64_t>;
using SmallDivisor = BasicDivisor<int32_t>;

/// The end of `dot32`, where each lane holds one accumulator. Every lane gets the sum.
LASTBIT_DEVICE float fold_lanes(float sum) {
#pragma unroll
  for (int half = kWarp / 2; half > 0; half /= 2) sum += __shfl_xor_sync(kWholeWarp, sum, half);
  return sum;
}

}  // namespace lastbit::detail::gpu
