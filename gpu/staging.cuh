#pragma once

// Loads that go through shared memory. They take no registers while they are under way, and no
// other instruction waits for them by accident, so a kernel can look several steps ahead.

#include <cstdint>

#include "gpu/pack.cuh"

namespace lastbit::detail::gpu {

/// Starts to copy one aligned pack. Before Ampere it is an ordinary load and store.
LASTBIT_DEVICE void start_copy(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  const auto to = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(global) : "memory");
#else
  *static_cast<uint4*>(shared) = *static_cast<const uint4*>(global);
#endif
}

/// The same for the first `bytes` of a pack. Zeros fill the rest. It needs Ampere.
LASTBIT_DEVICE void start_partial_copy(uint32_t shared, const void* global, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared), "l"(global),
               "r"(bytes)
               : "memory");
}

LASTBIT_DEVICE void close_copy_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for all the warp's groups of copies but the latest `kOpen`.
template <int kOpen>
LASTBIT_DEVICE void await_copy_groups() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kOpen) : "memory");
#endif
  __syncwarp();
}

/// A warp's ring of buffers, each of `kBytes`, in a block of `kThreads`. A step is read from one
/// while the steps after it arrive in the others.
template <int kThreads, int kBytes, int kStages>
class Ring {
 public:
  /// fill(buffer) starts the copies of the next step that has not been asked for.
  template <class Fill>
  LASTBIT_DEVICE explicit Ring(const Fill& fill) {
    __shared__ __align__(kPackBytes) char memory[kThreads / kWarp][kStages * kBytes];
    begin_ = memory[threadIdx.x / kWarp];
#pragma unroll
    for (int stage = 0; stage + 1 < kStages; ++stage) {
      fill(begin_ + stage * kBytes);
      close_copy_group();
    }
  }

  /// The next step's buffer. The one before it is filled again.
  template <class Fill>
  LASTBIT_DEVICE const char* next(const Fill& fill) {
    await_copy_groups<kStages - 2>();
    fill(begin_ + current_);
    close_copy_group();
    current_ = current_ == (kStages - 1) * kBytes ? 0 : current_ + kBytes;
    return begin_ + current_;
  }

 private:
  char* begin_;
  int current_ = (kStages - 1) * kBytes;
};

}  // namespace lastbit::detail::gpu
