#pragma once

// How the thread that makes a call hands a share of it to another. The pool and teams both do so.

#include <atomic>
#include <cstdint>

namespace lastbit::detail::threads {

/// The tasks of a parallel-for. Each member always gets the same ones, which keeps their data in
/// its cache.
struct Job {
  int members;
  int tasks;
  void (*task)(void* state, int index);
  void* state;

  void run_share(int member) const {
    for (int index = member; index < tasks; index += members) task(state, index);
  }
};

/// One member's share. The caller may run it too, so it never waits for a thread that has yet to
/// wake or to get a processor.
class alignas(128) Seat {
 public:
  void offer(const Job& job) {
    job_ = job;
    state_.store(State::offered, std::memory_order_release);
  }
  bool is_offered() const { return state_ == State::offered; }
  bool is_idle() const { return state_ == State::idle; }

  /// False if no share is on offer, or if another thread was faster.
  bool try_run(int member) {
    State expected = State::offered;
    if (!is_offered() || !state_.compare_exchange_strong(expected, State::working)) return false;
    job_.run_share(member);
    state_.store(State::idle, std::memory_order_release);
    return true;
  }

 private:
  enum class State : uint8_t { idle, offered, working };

  Job job_{};
  std::atomic<State> state_{State::idle};
};

}  // namespace lastbit::detail::threads
