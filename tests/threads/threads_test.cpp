// The library's own parallel-for: OpenMP's, or the pool's in `tools/dev races`.

#include "threads/threads.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "threads/waiting.hpp"

namespace lastbit::test {
namespace {

using detail::threads::parallel_for;

/// Whether every task of `calls` calls of changing sizes ran exactly once.
bool runs_each_task_once(int calls) {
  for (int call = 0; call < calls; ++call) {
    std::vector<int> runs(static_cast<size_t>(1 + call % 7));
    parallel_for(
        1 + call % 5, static_cast<int>(runs.size()),
        [](void* counts, int index) { ++static_cast<int*>(counts)[index]; }, runs.data());
    if (std::ranges::any_of(runs, [](int count) { return count != 1; })) return false;
    // Long enough for the helpers to fall asleep.
    if (call % 100 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

TEST_CASE("threads: each task runs once, also when callers overlap") {
  CHECK(runs_each_task_once(2000));
  bool other_passed = false;
  std::thread other([&] { other_passed = runs_each_task_once(2000); });
  CHECK(runs_each_task_once(2000));
  other.join();
  CHECK(other_passed);
}

TEST_CASE("threads: the default number of tasks run at the same time") {
  struct Meeting {
    int expected = detail::threads::default_count();
    std::atomic<int> arrived{0};
    std::atomic<int> met{0};
  } meeting;
  const auto attend = [](void* state, int /*index*/) {
    auto& held = *static_cast<Meeting*>(state);
    ++held.arrived;
    if (eventually([&] { return held.arrived == held.expected; })) ++held.met;
  };
  parallel_for(meeting.expected, meeting.expected, attend, &meeting);
  CHECK(meeting.met == meeting.expected);
}

}  // namespace
}  // namespace lastbit::test
