// The library's own parallel-for, used when the caller supplies none.

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>

#include "backends.hpp"

namespace lastbit::detail::openmp {
namespace {

/// Whether the process was forked, without an exec, before this library was loaded into it.
bool loaded_after_fork() {
#ifdef __linux__
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::FILE* file = std::fopen("/proc/self/stat", "re");
  if (file == nullptr) return false;
  char line[512] = {};
  const bool read = std::fgets(line, sizeof line, file) != nullptr;
  std::fclose(file);
  const char* after_name = read ? std::strrchr(line, ')') : nullptr;
  unsigned flags = 0;
  return after_name != nullptr &&
         // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote it.
         std::sscanf(after_name, ") %*c %*d %*d %*d %*d %*d %u", &flags) == 1 &&
         (flags & kForkedWithoutExec) != 0;
#else
  return false;
#endif
}

// libgomp hangs in a child whose parent had used threads, even if another library started them.
std::atomic<bool> forked{false};

[[maybe_unused]] const int kWatchesForks = [] {
  forked = loaded_after_fork();
  return pthread_atfork(nullptr, nullptr, [] { forked = true; });
}();

}  // namespace

int max_threads() { return forked.load(std::memory_order_relaxed) ? 1 : omp_get_max_threads(); }

void parallel_for(int threads, int tasks, void (*task)(void* state, int index), void* state) {
  if (forked.load(std::memory_order_relaxed)) {
    for (int index = 0; index < tasks; ++index) task(state, index);
    return;
  }
  // libgomp ends the surplus threads of a smaller team, so a team is as large as it may be. It also
  // ends the process if a thread cannot start, and more than one for each processor gain nothing.
  const int usual = omp_get_max_threads();
  const int team = std::min(
      threads, tasks > usual ? std::max(usual, std::min(tasks, omp_get_num_procs())) : usual);
#pragma omp parallel for num_threads(team) schedule(static, 1)
  for (int index = 0; index < tasks; ++index) task(state, index);
}

}  // namespace lastbit::detail::openmp
