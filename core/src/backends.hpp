#pragma once

// What core calls in the backends. Their arguments have passed every check. There is no table of
// kernels, so that a linker can drop the operations that a program does not use.

#include <cstddef>

#include "lastbit/operations.hpp"
#include "launch.hpp"

namespace lastbit::detail {

inline constexpr bool kWithSimd = LASTBIT_WITH_SIMD;
inline constexpr bool kWithOpenMp = LASTBIT_WITH_OPENMP;
inline constexpr bool kWithCuda = LASTBIT_WITH_CUDA;
inline constexpr bool kWithHeap = LASTBIT_WITH_HEAP;

/// A CPU backend defines both for every operation: `scratch` gives what `run` needs.
#define LASTBIT_DECLARE_KERNEL(name, Args)          \
  void run(const Args& args, const Launch& launch); \
  Scratch scratch(const Args& args);

/// The scalar reference, in each operation's file in core.
namespace reference {

LASTBIT_FOR_EACH_OPERATION(LASTBIT_DECLARE_KERNEL)

}  // namespace reference

/// The Highway kernels, in simd/.
namespace simd {

bool is_supported(Target target);

LASTBIT_FOR_EACH_OPERATION(LASTBIT_DECLARE_KERNEL)

}  // namespace simd

#undef LASTBIT_DECLARE_KERNEL

namespace openmp {

int max_threads();
/// Uses at most `threads` threads, the caller's among them.
void parallel_for(int threads, int tasks, void (*task)(void* state, int index), void* state);

}  // namespace openmp

}  // namespace lastbit::detail

namespace lastbit {
struct Signature;
}

/// The CUDA kernels, in gpu/.
namespace lastbit::detail::gpu {

bool is_available();

/// `run` queues the kernels for device tensors; `scratch` gives the device bytes that they need.
#define LASTBIT_DECLARE_KERNEL(name, Args)              \
  Status run(const Args& args, const Context& context); \
  size_t scratch(const Args& args);
LASTBIT_FOR_EACH_OPERATION(LASTBIT_DECLARE_KERNEL)
#undef LASTBIT_DECLARE_KERNEL

/// Runs an operation on host tensors: copies them to the device and the results back.
Status offload(const Signature& signature, const void* args, size_t args_bytes,
               const Context& context);

}  // namespace lastbit::detail::gpu
