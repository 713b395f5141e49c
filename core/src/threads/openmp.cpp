// Threads from OpenMP, which a host that uses it too can share.

#include <omp.h>

#include <algorithm>
#include <cstdlib>

#include "threads/forks.hpp"
#include "threads/threads.hpp"

namespace lastbit::detail::threads {

int default_count() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  static const int kMost = std::getenv("OMP_NUM_THREADS") == nullptr ? cpu_quota() : kMaxCount;
  return is_forked() ? 1 : std::min(omp_get_max_threads(), kMost);
}

int most_count() { return is_forked() ? 1 : std::max(omp_get_max_threads(), omp_get_num_procs()); }

void parallel_for(int threads, int tasks, void (*task)(void* state, int index), void* state) {
  if (is_forked()) {
    for (int index = 0; index < tasks; ++index) task(state, index);
    return;
  }
  // libgomp ends the surplus threads of a smaller team, so a team is as large as it may be. It also
  // ends the process if a thread cannot start, and more than one for each processor gain nothing.
  const int usual = omp_get_max_threads();
  const int team = std::min(threads, tasks > usual ? std::min(tasks, most_count()) : usual);
#pragma omp parallel for num_threads(team) schedule(static, 1)
  for (int index = 0; index < tasks; ++index) task(state, index);
}

}  // namespace lastbit::detail::threads
