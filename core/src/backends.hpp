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

/// The scalar reference, in each operation's file in core.
namespace reference {

#define LASTBIT_DECLARE_KERNEL(name, Args) void run(const Args& args, const Launch& launch);
LASTBIT_FOR_EACH_OPERATION(LASTBIT_DECLARE_KERNEL)

/// An operation that needs scratch space declares an overload.
template <class Args>
Scratch scratch(const Args& /*args*/) {
  return {};
}

Scratch scratch(const Mamba3SisoArgs& args);
Scratch scratch(const GatedDeltaRuleArgs& args);

}  // namespace reference

/// The Highway kernels, in simd/.
namespace simd {

bool is_supported(Target target);

LASTBIT_FOR_EACH_OPERATION(LASTBIT_DECLARE_KERNEL)

template <class Args>
Scratch scratch(const Args& /*args*/) {
  return {};
}

Scratch scratch(const CastRopeArgs& args);
Scratch scratch(const RmsRopeArgs& args);
Scratch scratch(const SiluPadFramesArgs& args);
Scratch scratch(const GdnGatingArgs& args);
Scratch scratch(const CausalConv1dArgs& args);
Scratch scratch(const CausalConv1dStatesArgs& args);
Scratch scratch(const CausalConv1dUpdateArgs& args);
Scratch scratch(const CausalConv1dBackwardArgs& args);
Scratch scratch(const Mamba3SisoArgs& args);
Scratch scratch(const GatedDeltaRuleArgs& args);

}  // namespace simd

#undef LASTBIT_DECLARE_KERNEL

namespace openmp {

int max_threads();
void parallel_for(int tasks, void (*task)(void* state, int index), void* state);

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
