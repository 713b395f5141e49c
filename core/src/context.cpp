// What this build and machine offer, and how a call's context is turned into a launch.

#include <algorithm>
#include <cstdlib>

#include "backends.hpp"
#include "lastbit/names.hpp"
#include "operation.hpp"

namespace lastbit {

bool is_available(Target target) {
  if constexpr (detail::kWithSimd) {
    return target == Target::best ? best_target() != target : detail::simd::is_supported(target);
  }
  return false;
}

Target best_target() {
  if constexpr (detail::kWithSimd) {
    for (const Target target :
         {Target::avx512, Target::avx2, Target::sve, Target::neon, Target::rvv}) {
      if (detail::simd::is_supported(target)) return target;
    }
  }
  return Target::best;
}

bool is_available(Backend backend) {
  if constexpr (detail::kWithCuda) {
    if (backend == Backend::cuda) return detail::gpu::is_available();
  }
  return backend == Backend::simd ? is_available(Target::best) : backend <= Backend::scalar;
}

int default_threads() {
  if constexpr (detail::kWithOpenMp) return detail::openmp::max_threads();
  return 1;
}

const char* version() { return LASTBIT_VERSION; }

namespace detail {
namespace {

constexpr int kMaxThreads = 4096;

#if LASTBIT_WITH_HEAP
/// Kept between calls, so that a decoding step does not allocate.
struct ThreadBuffer {
  void* data = nullptr;
  size_t bytes = 0;
  bool in_use = false;

  ~ThreadBuffer() { std::free(data); }
};
thread_local ThreadBuffer thread_buffer;
#endif

uint64_t aligned(uint64_t bytes) {
  return (bytes + kScratchAlignment - 1) & ~uint64_t{kScratchAlignment - 1};
}

bool unavailable(Checker& checker, const char* argument, const char* got) {
  checker.expected(argument, Code::unavailable) << "one that this build can run here, got " << got;
  return false;
}

}  // namespace

bool choose_backend(Checker& checker, Launch& launch, Backend& backend) {
  const Context& context = launch.context;
  if (context.threads < 0 || context.threads > kMaxThreads) {
    return checker.fail("threads", "0 to ", kMaxThreads, context.threads);
  }
  if (context.min_work_per_thread < 1) {
    return checker.fail("min_work_per_thread", "at least 1", context.min_work_per_thread);
  }
  backend = context.backend;
  if (checker.device() == Device::cuda) {
    if (backend == Backend::automatic) backend = Backend::cuda;
    if (backend != Backend::cuda)
      return checker.fail("backend", "cuda for device tensors", name_of(backend));
  }
  if (backend >= Backend::cuda) {
    return is_available(backend) || unavailable(checker, "backend", name_of(backend));
  }
  if (context.target != Target::best && !is_available(context.target)) {
    return unavailable(checker, "target", name_of(context.target));
  }
  launch.target = context.target == Target::best ? best_target() : context.target;
  if (launch.target == Target::best) {
    if (backend == Backend::simd) return unavailable(checker, "backend", "simd");
    backend = Backend::scalar;
  } else if (backend == Backend::automatic) {
    backend = Backend::simd;
  }
  launch.threads = context.threads;
  if (launch.threads == 0) launch.threads = context.parallel_for != nullptr ? 1 : default_threads();
  return true;
}

bool total_scratch(Checker& checker, const Scratch& need, int threads, size_t& bytes) {
  bytes = 0;
  if (need.shared == 0 && need.per_worker == 0) return true;
  if (__builtin_add_overflow(aligned(need.per_worker), 0, &bytes) ||
      __builtin_mul_overflow(bytes, static_cast<size_t>(threads), &bytes) ||
      __builtin_add_overflow(bytes, aligned(need.shared) + kScratchAlignment, &bytes)) {
    checker.expected("scratch", Code::out_of_memory)
        << "a size that fits in memory, got a larger one";
    return false;
  }
  return true;
}

bool has_scratch(Checker& checker, const Context& context, size_t bytes) {
  const size_t given = context.scratch == nullptr ? 0 : context.scratch_bytes;
  if (given >= bytes) return true;
  checker.expected("scratch") << "at least " << static_cast<int64_t>(bytes) << " bytes, got "
                              << static_cast<int64_t>(given);
  return false;
}

bool ScratchLease::acquire(Checker& checker, const Scratch& need, Launch& launch) {
  size_t bytes = 0;
  if (!total_scratch(checker, need, launch.threads, bytes)) return false;
  if (bytes == 0) return true;
  void* memory = launch.context.scratch;
#if LASTBIT_WITH_HEAP
  if (memory == nullptr) {
    // The thread's buffer is out on loan if a host's pool runs another call while this one waits.
    if (!thread_buffer.in_use && bytes <= kMaxKeptBytes) {
      if (thread_buffer.bytes < bytes) {
        std::free(thread_buffer.data);
        thread_buffer.data = std::malloc(bytes);
        thread_buffer.bytes = thread_buffer.data == nullptr ? 0 : bytes;
      }
      memory = thread_buffer.data;
      thread_buffer.in_use = borrowed_ = true;
    } else {
      memory = owned_ = std::malloc(bytes);
    }
    if (memory == nullptr) {
      checker.expected("scratch", Code::out_of_memory)
          << static_cast<int64_t>(bytes) << " bytes from the heap, got none";
      return false;
    }
  } else
#endif
      if (!has_scratch(checker, launch.context, bytes)) {
    return false;
  }
  const auto address = reinterpret_cast<uintptr_t>(memory);
  launch.shared_scratch = static_cast<std::byte*>(memory) + (aligned(address) - address);
  launch.first_worker_scratch = launch.shared_scratch + aligned(need.shared);
  launch.worker_scratch_bytes = static_cast<size_t>(aligned(need.per_worker));
  return true;
}

void ScratchLease::release() {
#if LASTBIT_WITH_HEAP
  if (borrowed_) thread_buffer.in_use = false;
  std::free(owned_);
#endif
}

}  // namespace detail
}  // namespace lastbit
