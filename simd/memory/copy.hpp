#pragma once

// Moving runs of elements between tensors and dense buffers. It is how a kernel that is written for
// dense pairs of one dtype serves every stride, tail and mix of dtypes.

#include <cstddef>
#include <cstdint>

#include "simd/memory/vectors.hpp"

namespace lastbit::detail::simd {

/// Elements `step` apart.
struct Run {
  void* data;
  DType dtype;
  int64_t step = 1;

  Run operator+(int64_t count) const {
    return {static_cast<std::byte*>(data) + count * step * size_of(dtype), dtype, step};
  }
};

/// The run that starts at an offset into a tensor.
inline Run run_at(const Tensor& tensor, int64_t offset, int64_t step) {
  return {static_cast<std::byte*>(tensor.data) + offset * size_of(tensor.dtype), tensor.dtype,
          step};
}

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

/// Copies exactly `count` elements: their bits if the dtypes agree, otherwise converted. Dense runs
/// of one dtype may overlap.
void copy(const Run& from, const Run& to, int64_t count);
/// As `copy`, but NaNs become canonical in any case: for computed values.
void store_floats(const float* from, const Run& to, int64_t count);
/// As `copy`, and then +0 up to the next multiple of kMaxPairLanes.
void load_floats(const Run& from, float* to, int64_t count);

/// Repeats the first `period` elements of a dense run until it has `count`.
void repeat(const Run& run, int64_t period, int64_t count);
/// Writes each of `count` values `width` times, and may write a vector beyond them.
void spread_each(const float* values, int64_t count, int64_t width, float* to);

/// Copies an even number of bytes, writing the whole cache lines among them past the caches.
void stream_bytes(const void* from, void* to, int64_t bytes);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
