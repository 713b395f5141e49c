#pragma once

// What core calls in the backends. Their arguments have passed every check. There is no table of
// kernels, so that a linker can drop the operations that a program does not use.

#include <algorithm>
#include <cstddef>
#include <initializer_list>

#include "generated/declarations.hpp"
#include "launch.hpp"

namespace lastbit::detail {

inline constexpr bool kWithSimd = LASTBIT_WITH_SIMD;
inline constexpr bool kWithThreads = LASTBIT_WITH_THREADS;
inline constexpr bool kWithCuda = LASTBIT_WITH_CUDA;
inline constexpr bool kWithHeap = LASTBIT_WITH_HEAP;

/// `scratch` gives what `run` needs. For the reference and for CUDA it is generated, and gives
/// nothing, unless the description's key `scratch` names that backend.
#define LASTBIT_DECLARE_KERNEL(name, Args)          \
  void run(const Args& args, const Launch& launch); \
  Scratch scratch(const Args& args);

/// The scalar reference, in each operation's folder in core.
namespace reference {

LASTBIT_FOR_EACH_OPERATION(LASTBIT_DECLARE_KERNEL)

}  // namespace reference

/// The Highway kernels, in simd/.
namespace simd {

/// Every target, the better of two first.
#define LASTBIT_FOR_EACH_TARGET(X) X(avx512) X(avx2) X(sve) X(neon) X(rvv)

#define LASTBIT_ENUMERATOR(target) Target::target,
inline constexpr Target kTargets[] = {LASTBIT_FOR_EACH_TARGET(LASTBIT_ENUMERATOR)};
#undef LASTBIT_ENUMERATOR

#define LASTBIT_DECLARE_TARGET(target)               \
  namespace target {                                 \
  LASTBIT_FOR_EACH_OPERATION(LASTBIT_DECLARE_KERNEL) \
  }
LASTBIT_FOR_EACH_TARGET(LASTBIT_DECLARE_TARGET)
#undef LASTBIT_DECLARE_TARGET

constexpr bool is_built(Target target) {
  return std::ranges::count(std::initializer_list<Target>{LASTBIT_BUILT_TARGETS}, target) > 0;
}
/// Whether it is built and this processor has it.
bool is_supported(Target target);
bool is_supported(Extension extension);

constexpr Target target_of(Extension extension) {
  switch (extension) {
    case Extension::avx_vnni:
      return Target::avx2;
    case Extension::avx512_vnni:
      return Target::avx512;
    case Extension::dotprod:
    case Extension::i8mm:
      return Target::neon;
    case Extension::best:
    case Extension::none:
      break;
  }
  return Target::best;
}

#define LASTBIT_RETURN_FROM(name, call)            \
  if constexpr (is_built(Target::name)) {          \
    if (target == Target::name) return name::call; \
  }
#define LASTBIT_RUN(name) LASTBIT_RETURN_FROM(name, run(args, launch))
#define LASTBIT_SCRATCH(name) LASTBIT_RETURN_FROM(name, scratch(args))

template <class Args>
void run(const Args& args, const Launch& launch) {
  const Target target = launch.target;
  LASTBIT_FOR_EACH_TARGET(LASTBIT_RUN)
  __builtin_unreachable();
}

template <class Args>
Scratch scratch(const Args& args, Target target) {
  LASTBIT_FOR_EACH_TARGET(LASTBIT_SCRATCH)
  return {};
}

#undef LASTBIT_RETURN_FROM
#undef LASTBIT_RUN
#undef LASTBIT_SCRATCH

}  // namespace simd

#undef LASTBIT_DECLARE_KERNEL

}  // namespace lastbit::detail

namespace lastbit {
struct Signature;
}

/// The CUDA kernels, in gpu/.
namespace lastbit::detail::gpu {

class Queue;

bool is_available();

/// `run` queues the kernels for device tensors; `scratch` gives the device bytes that they need.
#define LASTBIT_DECLARE_KERNEL(name, Args)  \
  void run(const Args& args, Queue& queue); \
  size_t scratch(const Args& args);
LASTBIT_FOR_EACH_OPERATION(LASTBIT_DECLARE_KERNEL)
#undef LASTBIT_DECLARE_KERNEL

/// Calls `body` with a queue on the context's stream, and returns that queue's status.
Status with_queue(const char* operation, const Context& context, const void* args,
                  void (*body)(const void* args, Queue& queue));

/// Runs an operation on host tensors: copies them to the device and the results back.
Status offload(const Signature& signature, const void* args, size_t args_bytes,
               const Context& context);

}  // namespace lastbit::detail::gpu
