// A team is one long parallel-for. One of its tasks leads: it runs the caller's body, and offers
// the shares of each call to the other tasks, which watch their seats until the body has returned.

#include <algorithm>
#include <chrono>
#include <memory>
#include <new>
#include <thread>
#include <utility>

#include "threads/seat.hpp"
#include "threads/threads.hpp"

namespace lastbit::detail::threads {
namespace {

using std::chrono_literals::operator""us;

/// A thread that is awake is worth this many times less work than one that must be woken.
constexpr int64_t kAwakeAdvantage = 4;

/// Leaves a core's units to its other hardware thread.
void relax() {
#ifdef __x86_64__
  for (int turn = 0; turn < 4; ++turn) __builtin_ia32_pause();
#endif
}

/// Spins for as long as a short call takes, then gives way to any thread that lacks a processor.
/// Only a wait far longer than the gap between two calls is spent in naps.
template <class Condition>
void wait_until(const Condition& holds) {
  if (holds()) return;
  for (const auto start = std::chrono::steady_clock::now(); !holds();) {
    relax();
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > 50'000us) {
      std::this_thread::sleep_for(200us);
    } else if (waited > 20us) {
      std::this_thread::yield();
    }
  }
}

struct Team {
  Context context;  // The body's.
  TeamBody body;
  void* state;
  Seat* seats;
  std::atomic<int> leader;  // The task that leads, or -1 for the first to start.
  std::atomic<bool> has_ended{false};
  alignas(Seat) std::atomic<bool> in_use{false};
};

thread_local bool is_leading = false;

void run_call(void* pool, int tasks, void (*task)(void* state, int index), void* state) {
  Team& team = *static_cast<Team*>(pool);
  if (team.in_use.exchange(true)) return Job{1, tasks, task, state}.run_share(0);
  const Job job{std::min(tasks, team.context.threads), tasks, task, state};
  for (int member = 1; member < job.members; ++member) team.seats[member].offer(job);
  job.run_share(0);
  for (int member = 1; member < job.members; ++member) team.seats[member].try_run(member);
  for (int member = 1; member < job.members; ++member) {
    wait_until([&] { return team.seats[member].is_idle(); });
  }
  team.in_use.store(false, std::memory_order_release);
}

void join(void* state, int index) {
  Team& team = *static_cast<Team*>(state);
  int leader = -1;
  if (team.leader.compare_exchange_strong(leader, index) || leader == index) {
    const bool was_leading = std::exchange(is_leading, true);
    team.body(team.state, team.context);
    is_leading = was_leading;
    team.has_ended = true;
    return;
  }
  // A host's pool that steals work may start this task inside the body, which it would then block.
  const int member = index == 0 ? leader : index;
  while (!is_leading && !team.has_ended) {
    wait_until([&] { return team.seats[member].try_run(member) || team.has_ended; });
  }
}

}  // namespace

bool is_team(const Context& context) { return context.parallel_for == run_call; }

void run_team(const Context& given, int threads, TeamBody body, void* state) {
  const bool is_hosted = given.parallel_for != nullptr;
  if (!is_hosted) threads = std::min(threads, most_count());
  if (threads == 1 || is_team(given)) return body(state, given);
  const std::unique_ptr<Seat[]> seats(new (std::nothrow) Seat[static_cast<size_t>(threads)]);
  if (seats == nullptr) return body(state, given);
  Team team{given, body, state, seats.get(), is_hosted ? -1 : 0};
  team.context.threads = threads;
  team.context.parallel_for = run_call;
  team.context.pool = &team;
  team.context.min_work_per_thread =
      std::max<int64_t>(1, given.min_work_per_thread / kAwakeAdvantage);
  if (is_hosted) return given.parallel_for(given.pool, threads, join, &team);
  parallel_for(threads, threads, join, &team);
}

}  // namespace lastbit::detail::threads
