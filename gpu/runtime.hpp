#pragma once

// The host's side of a call: launching kernels, and turning CUDA's errors into a status.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "backends.hpp"
#include "ops/serving.hpp"

namespace lastbit::detail::gpu {

inline constexpr int kWarp = 32;
inline constexpr int kBlock = 256;

struct Grid {
  int64_t blocks;
  int threads;
  size_t shared_bytes = 0;
};

/// One thread for each of `count` items.
constexpr Grid threads_for(int64_t count, int block = kBlock) {
  return {ceil_div(count, block), block};
}

/// The work of one call on its stream. After an error nothing more is queued.
class Queue {
 public:
  Queue(const char* operation, const Context& context)
      : operation_(operation),
        stream_(static_cast<cudaStream_t>(context.stream)),
        scratch_(context.scratch),
        device_error_(context.device_error) {}

  bool ok() const { return status_.ok(); }
  const Status& status() const { return status_; }
  cudaStream_t stream() const { return stream_; }
  /// Aligned to `kScratchAlignment`, for which core has added room.
  std::byte* scratch() const {
    const auto address = reinterpret_cast<uintptr_t>(scratch_);
    return static_cast<std::byte*>(scratch_) + (0 - address) % kScratchAlignment;
  }

  /// Records an error as "operation: <activity>: <CUDA's text>", and returns `ok()`.
  bool check(cudaError_t error, const char* activity);
  /// Records "operation: <argument>: expected <expected><limit>, got <got>".
  void refuse(const char* argument, const char* expected, int64_t limit, int64_t got);
  /// Of the current device; 0 after an error.
  int attribute(cudaDeviceAttr which);

  /// An empty grid is skipped.
  template <class... Parameters>
  void launch(void (*kernel)(Parameters...), const Grid& grid,
              const std::type_identity_t<Parameters>&... arguments) {
    const void* pointers[] = {static_cast<const void*>(&arguments)...};
    launch_untyped(reinterpret_cast<const void*>(kernel), grid, pointers);
  }

  /// Each sets the context's `device_error`, if there is one, when the tensor holds bad values.
  /// They only report: every kernel keeps itself within the tensors.
  void check_offsets(const Tensor& cu_seqlens, int64_t tokens);
  void check_serving(const Serving& serving, const Tensor& cu_seqlens, int64_t tokens,
                     std::optional<int64_t> room = {});
  /// Of one or two axes.
  void check_range(const Tensor& indices, int64_t most = INT64_MAX, int64_t least = 0);

 private:
  void launch_untyped(const void* kernel, const Grid& grid, const void** arguments);

  const char* operation_;
  cudaStream_t stream_;
  void* scratch_;
  int32_t* device_error_;
  Status status_;
};

}  // namespace lastbit::detail::gpu
