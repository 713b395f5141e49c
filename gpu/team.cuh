#pragma once

// The threads that work on one row: a warp where rows are short, and otherwise a block.

#include "gpu/thread.cuh"

namespace lastbit::detail::gpu {

template <bool kIsBlock>
struct Team {
  int size = kIsBlock ? static_cast<int>(blockDim.x) : kWarp;
  int member = kIsBlock ? static_cast<int>(threadIdx.x) : lane_index();

  /// Within the grid, and within the block.
  LASTBIT_DEVICE int64_t index() const { return kIsBlock ? blockIdx.x : thread_index() / kWarp; }
  LASTBIT_DEVICE int place() const { return kIsBlock ? 0 : static_cast<int>(threadIdx.x / kWarp); }

  LASTBIT_DEVICE void meet() const { kIsBlock ? __syncthreads() : __syncwarp(); }

  LASTBIT_DEVICE float largest_of(float value) const {
    if constexpr (kIsBlock) {
      __shared__ float by_warp[kWarp];
      by_warp[member / kWarp] = Team<false>().largest_of(value);
      meet();
      value = by_warp[lane_index() % (size / kWarp)];
    }
#pragma unroll
    for (int half = kWarp / 2; half > 0; half /= 2) {
      value = fmaxf(value, __shfl_xor_sync(kWholeWarp, value, half));
    }
    return value;
  }

  /// Every member gets what the first warp has. A kernel may call this once.
  template <class Value>
  LASTBIT_DEVICE Value shared_by_first(const Value& value) const {
    if constexpr (kIsBlock) {
      __shared__ Value first;
      if (member == 0) first = value;
      meet();
      return first;
    } else {
      return value;
    }
  }
};

}  // namespace lastbit::detail::gpu
