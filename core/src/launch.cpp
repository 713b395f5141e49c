#include "launch.hpp"

#include <algorithm>

#include "backends.hpp"
#include "float_mode.hpp"
#include "threads/threads.hpp"

namespace lastbit::detail {
namespace {

struct Ranges {
  int64_t count;
  int workers;
  RangeBody body;
  const void* state;

  int64_t start(int worker) const {
    return count / workers * worker + std::min<int64_t>(worker, count % workers);
  }
};

void run_range(void* state, int worker) {
  const auto& ranges = *static_cast<const Ranges*>(state);
  const FloatMode mode;
  ranges.body(ranges.state, ranges.start(worker), ranges.start(worker + 1), worker);
}

}  // namespace

int Launch::workers_for(int64_t count, int64_t cost) const {
  int64_t work = 0;
  if (product_overflows(count, cost, work)) work = INT64_MAX;
  if (threads == 1 || work / 2 < context.min_work_per_thread) return 1;
  return static_cast<int>(std::min({int64_t{threads}, count, work / context.min_work_per_thread}));
}

void run_ranges(const Launch& launch, int64_t count, int workers, RangeBody body,
                const void* state) {
  if (count <= 0) return;
  if (workers <= 1) {
    body(state, 0, count, 0);
    return;
  }
  Ranges ranges{count, workers, body, state};
  if (launch.context.parallel_for != nullptr) {
    launch.context.parallel_for(launch.context.pool, workers, run_range, &ranges);
  } else if constexpr (kWithThreads) {
    threads::parallel_for(launch.threads, workers, run_range, &ranges);
  } else {
    for (int worker = 0; worker < workers; ++worker) run_range(&ranges, worker);
  }
}

}  // namespace lastbit::detail
