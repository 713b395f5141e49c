#include "launch.hpp"

#include <algorithm>
#include <atomic>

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

void run_tasks(const Launch& launch, int workers, void (*task)(void*, int), void* state) {
  if (launch.context.parallel_for != nullptr) {
    launch.context.parallel_for(launch.context.pool, workers, task, state);
  } else if constexpr (kWithThreads) {
    threads::parallel_for(launch.threads, workers, task, state);
  } else {
    for (int worker = 0; worker < workers; ++worker) task(state, worker);
  }
}

/// Ranges that workers claim piece by piece. Each begins with a share of its own, which is in its
/// cache from the last call, and then helps with the others.
class Claims {
 public:
  /// Not inlined, so that other calls do without the counters' stack.
  [[gnu::noinline]] static void run(const Launch& launch, const Ranges& ranges, int64_t grain) {
    Claims claims(ranges, grain);
    run_tasks(launch, ranges.workers, work, &claims);
  }

 private:
  /// More workers than this begin on a share together.
  static constexpr int kMaxShares = 64;

  Claims(const Ranges& ranges, int64_t grain) : shares_(ranges), grain_(grain) {
    shares_.workers = std::min(ranges.workers, kMaxShares);
    for (int share = 0; share < shares_.workers; ++share) {
      next_[share].item.store(shares_.start(share), std::memory_order_relaxed);
    }
  }

  static void work(void* state, int worker) {
    auto& claims = *static_cast<Claims*>(state);
    const FloatMode mode;
    const int shares = claims.shares_.workers;
    for (int turn = 0; turn < shares; ++turn) claims.drain((worker + turn) % shares, worker);
  }

  /// A piece is half of what is left, so there are few, and the last ones are small.
  void drain(int share, int worker) {
    std::atomic<int64_t>& next = next_[share].item;
    const int64_t last = shares_.start(share + 1);
    for (int64_t begin = next; begin < last;) {
      int64_t end = round_up(begin + std::max(grain_, (last - begin) / 2), grain_);
      if (last - end < grain_) end = last;
      if (!next.compare_exchange_weak(begin, end)) continue;
      shares_.body(shares_.state, begin, end, worker);
      begin = next;
    }
  }

  Ranges shares_;
  int64_t grain_;
  struct alignas(128) {
    std::atomic<int64_t> item;
  } next_[kMaxShares];
};

}  // namespace

int Launch::workers_for(int64_t count, int64_t cost) const {
  int64_t work = 0;
  if (product_overflows(count, cost, work)) work = INT64_MAX;
  if (threads == 1 || work / 2 < context.min_work_per_thread) return 1;
  if constexpr (kWithThreads) {
    // A team's shares are so small that it takes four to repay handing them out.
    if (threads::is_team(context) && work / 4 < context.min_work_per_thread) return 1;
  }
  return static_cast<int>(std::min({int64_t{threads}, count, work / context.min_work_per_thread}));
}

void run_ranges(const Launch& launch, int64_t count, int64_t cost, int64_t grain, RangeBody body,
                const void* state) {
  if (count <= 0) return;
  const int workers = launch.workers_for(count, cost);
  if (workers <= 1) {
    body(state, 0, count, 0);
    return;
  }
  Ranges ranges{count, workers, body, state};
  // Some embedded processors have no atomics.
  if constexpr (kWithHeap) {
    // Claims cost about a microsecond, which only a share of some size repays. Each piece also
    // costs its body a set-up, so their number is limited too.
    constexpr int64_t kFinest = 16;
    const int64_t share = count / workers;
    if (grain <= share / 2 &&
        saturating_product(share, cost) / kFinest >= launch.context.min_work_per_thread) {
      return Claims::run(launch, ranges, round_up(std::max(share / kFinest, grain), grain));
    }
  }
  run_tasks(launch, workers, run_range, &ranges);
}

}  // namespace lastbit::detail
