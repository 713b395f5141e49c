// Threads for a build without OpenMP. Helpers start when a call first needs them and last as long
// as the process.

#ifndef _WIN32
#include <pthread.h>
#endif
#ifdef __linux__
#include <sched.h>
#endif

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

#include "threads/seat.hpp"
#include "threads/threads.hpp"

namespace lastbit::detail::threads {
namespace {

class Helper {
 public:
  explicit Helper(int member) : member_(member) {}

  [[noreturn]] void serve() {
    for (;;) {
      await(&Seat::is_offered);
      if (seat_.try_run(member_)) wake();
    }
  }

  void offer(const Job& job) {
    seat_.offer(job);
    wake();
  }
  /// Runs the share on the calling thread if the helper has not woken yet.
  void take_back() { seat_.try_run(member_); }
  void finish() {
    while (!seat_.is_idle()) await(&Seat::is_idle);
  }

  Helper* next = nullptr;

 private:
  /// Waking a thread takes tens of microseconds, and a model's next call usually comes sooner.
  static constexpr std::chrono::microseconds kSpinTime{200};

  void wake() {
    // Unlike a load, this cannot overtake the change of the seat that a sleeper must see.
    if (sleepers_.fetch_add(0) == 0) return;
    const std::scoped_lock lock(mutex_);
    changed_.notify_all();
  }

  /// Any change ends a sleep, even an offer that is taken back: the next then finds it awake.
  void await(bool (Seat::*holds)() const) {
    const auto end = std::chrono::steady_clock::now() + kSpinTime;
    while (std::chrono::steady_clock::now() < end) {
      if ((seat_.*holds)()) return;
      std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    if (!(seat_.*holds)()) changed_.wait(lock);
    --sleepers_;
  }

  Seat seat_;
  int member_;
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable changed_;
};

/// The helpers serve one call at a time, whose caller alone touches their list.
std::atomic<bool> in_use{false};
Helper* first_helper = nullptr;

#ifndef _WIN32
/// A forked child has none of its parent's threads, so it starts its own.
[[maybe_unused]] const int kWatchesForks = pthread_atfork(nullptr, nullptr, [] {
  first_helper = nullptr;
  in_use = false;
});
#endif

/// Null if the system has no thread to give.
Helper* start_helper(int member) {
  try {
    auto helper = std::make_unique<Helper>(member);
    std::thread(&Helper::serve, helper.get()).detach();
    return helper.release();
  } catch (const std::exception&) {
    return nullptr;
  }
}

/// The size of the team, the caller included, once as many as possible of `wanted` have started.
int gather(int wanted) {
  int team = 1;
  for (Helper** link = &first_helper; team < wanted; link = &(*link)->next, ++team) {
    if (*link == nullptr) *link = start_helper(team);
    if (*link == nullptr) break;
  }
  return team;
}

template <class Visit>
void for_each_helper(const Job& job, const Visit& visit) {
  Helper* helper = first_helper;
  for (int member = 1; member < job.members; ++member, helper = helper->next) visit(*helper);
}

int processors() {
  static const int kCount = [] {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
    return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  }();
  return kCount;
}

}  // namespace

int default_count() {
  // Job schedulers and users limit every numerical library with this variable.
  static const int kCount = [] {
    const char* const text = std::getenv("OMP_NUM_THREADS");  // NOLINT(concurrency-mt-unsafe)
    const long asked = text == nullptr ? 0 : std::strtol(text, nullptr, 10);
    return asked > 0 ? static_cast<int>(std::min<long>(asked, kMaxCount))
                     : std::min(processors(), cpu_quota());
  }();
  return kCount;
}

int most_count() { return std::max(default_count(), processors()); }

void parallel_for(int threads, int tasks, void (*task)(void* state, int index), void* state) {
  if (in_use.exchange(true)) {
    Job{1, tasks, task, state}.run_share(0);
    return;
  }
  const Job job{gather(std::min({threads, tasks, most_count()})), tasks, task, state};
  for_each_helper(job, [&](Helper& helper) { helper.offer(job); });
  job.run_share(0);
  for_each_helper(job, [](Helper& helper) { helper.take_back(); });
  for_each_helper(job, [](Helper& helper) { helper.finish(); });
  in_use = false;
}

}  // namespace lastbit::detail::threads
