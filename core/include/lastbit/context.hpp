#pragma once

#include <cstddef>
#include <cstdint>

#include "lastbit/export.h"

namespace lastbit {

enum class Backend : uint8_t {
  automatic,  // CUDA for device tensors; for host tensors SIMD where there is a target, else
              // scalar.
  scalar,
  simd,
  cuda,  // Host tensors are copied to the device and back, and the call waits for the result.
};

/// An instruction set of the SIMD backend. Those without a fused multiply-add or without
/// subnormals (SSE, ARMv7 NEON) cannot be exact, so such processors run the scalar backend.
enum class Target : uint8_t { best, avx2, avx512, neon, sve, rvv };

/// Instructions that only some processors of a target have, and that some kernels have a variant
/// for: `avx_vnni` extends avx2, `avx512_vnni` avx512, and `dotprod` and `i8mm` neon.
enum class Extension : uint8_t { best, none, avx_vnni, avx512_vnni, dotprod, i8mm };

/// A host's thread pool. It must call `task(state, i)` once for each `i` below `tasks`, in any
/// order and on any threads, and return when all have finished.
/// It may run them one after another.
using ParallelFor = void (*)(void* pool, int tasks, void (*task)(void* state, int index),
                             void* state);

/// Where and how a call runs. Nothing here changes a bit of its result.
struct Context {
  Backend backend = Backend::automatic;
  Target target = Target::best;

  /// The most threads to use. 0 is `default_threads()`, or 1 with `parallel_for`.
  int threads = 0;
  /// Replaces the library's own threads.
  ParallelFor parallel_for = nullptr;
  void* pool = nullptr;

  /// At least `scratch_size(...)` bytes on the tensors' device, with any alignment. Without it a
  /// hosted CPU call uses a buffer that the thread keeps; an embedded or device call that needs
  /// scratch fails.
  void* scratch = nullptr;
  size_t scratch_bytes = 0;

  /// The `cudaStream_t` that device calls are queued on.
  void* stream = nullptr;
  /// Optional, in device memory: set to nonzero by a kernel that finds bad offsets or slots.
  int32_t* device_error = nullptr;

  /// A thread is woken only for this much work, counted in elements copied. 1 splits every call.
  int64_t min_work_per_thread = int64_t{1} << 17;
  /// Outputs of at least this size are written past the caches.
  int64_t min_streaming_bytes = int64_t{16} << 20;

  /// The only extension that kernels may use, which implies its target. `best` allows all.
  Extension extension = Extension::best;
};

/// Whether this build can run it on this machine.
LASTBIT_API bool is_available(Backend backend);
LASTBIT_API bool is_available(Target target);
LASTBIT_API bool is_available(Extension extension);
/// What `Target::best` stands for here; `Target::best` itself if there is no SIMD target.
LASTBIT_API Target best_target();
/// What `threads = 0` stands for on the calling thread.
LASTBIT_API int default_threads();
/// "MAJOR.MINOR.PATCH".
LASTBIT_API const char* version();

}  // namespace lastbit
