#pragma once

#include <cstddef>
#include <cstdint>

#include "lastbit/context.hpp"
#include "lastbit/tensor.hpp"
#include "threads/threads.hpp"

namespace lastbit::bench {

/// One mapping that every row reuses, so that a page is faulted once a run and never in a timing.
class Arena {
 public:
  Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  /// Aligned as PyTorch's allocations are, and already backed by pages.
  std::byte* allocate(size_t bytes);
  /// A contiguous tensor with unspecified contents.
  Tensor allocate(DType dtype, const Dims& shape);
  std::byte* begin() const { return base_; }
  void clear() { used_ = 0; }

 private:
  std::byte* base_;
  size_t used_ = 0;
  size_t faulted_ = 0;
};

inline int64_t bytes_of(const Tensor& tensor) { return tensor.size() * size_of(tensor.dtype); }

/// Calls `task(thread)` on each of the threads that the library itself would use.
template <class Task>
void on_threads(int threads, const Task& task) {
  if (threads == 1) return task(0);
#ifdef _OPENMP
#pragma omp parallel for num_threads(threads) schedule(static, 1)
  for (int thread = 0; thread < threads; ++thread) task(thread);
#elif defined(LASTBIT_BENCH_POOL)
  detail::threads::parallel_for(
      threads, threads, [](void* body, int thread) { (*static_cast<Task*>(body))(thread); },
      const_cast<Task*>(&task));
#else
  for (int thread = 0; thread < threads; ++thread) task(thread);
#endif
}

}  // namespace lastbit::bench
