#include "scratch.hpp"

#include <cstdlib>

namespace lastbit::detail {
namespace {

#if LASTBIT_WITH_HEAP
/// Kept between calls, so that a decoding step does not allocate.
struct ThreadBuffer {
  void* data = nullptr;
  size_t bytes = 0;
  bool in_use = false;

  ~ThreadBuffer() { std::free(data); }
};
thread_local ThreadBuffer thread_buffer;

// MinGW's GCC frees a thread's variables before it runs their destructors (its bug 83562).
#ifdef __MINGW32__
constexpr bool kKeepsBuffer = false;
#else
constexpr bool kKeepsBuffer = true;
#endif
#endif

uint64_t aligned(uint64_t bytes) {
  return (bytes + kScratchAlignment - 1) & ~uint64_t{kScratchAlignment - 1};
}

}  // namespace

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
  void* memory = launch.context.scratch;
#if LASTBIT_WITH_HEAP
  if (memory == nullptr) {
    // The thread's buffer is out on loan if a host's pool runs another call while this one waits.
    if (kKeepsBuffer && !thread_buffer.in_use && bytes <= kMaxKeptBytes) {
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

}  // namespace lastbit::detail
