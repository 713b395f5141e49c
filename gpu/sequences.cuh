#pragma once

// Sequences as kernels read them. The host cannot check indices that live on the device,
// so whatever they hold, what these functions return lies within the tensors.

#include <cstdint>

#include "gpu/thread.cuh"
#include "ops/scan.hpp"

namespace lastbit::detail::gpu {

/// `tokens` is the length of a batch row.
LASTBIT_DEVICE Sequence bounded_sequence(const Tensor& cu_seqlens, int64_t tokens, int64_t index) {
  if (!cu_seqlens.present()) return {index, 0, tokens};
  const int64_t begin = clamp(get_index(cu_seqlens, index), 0, tokens);
  return {0, begin, clamp(get_index(cu_seqlens, index + 1), begin, tokens)};
}

/// The last index below `count` whose rising `key` is at most `limit`, or 0.
template <class Key>
LASTBIT_DEVICE int64_t last_at_most(int64_t count, int64_t limit, const Key& key) {
  int64_t low = 0;
  while (count > 1) {
    const int64_t half = count / 2;
    if (key(low + half) <= limit) low += half;
    count -= half;
  }
  return low;
}

}  // namespace lastbit::detail::gpu
