// How the items of one call are shared out.

#include <doctest/doctest.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "lastbit/team.hpp"
#include "launch.hpp"
#include "threads/waiting.hpp"

namespace lastbit::test {
namespace {

using detail::for_each_range;
using detail::Launch;

Launch launch_of(const Context& context) { return {context, Target::best, context.threads}; }

/// Worker 0 stays in its first range until all other items are done, or arrives too late for any.
void check_stalled_worker_is_helped(const Context& context) {
  constexpr int64_t kCount = 1024;
  std::atomic<int64_t> done{0};
  int64_t by_stalled = 0;
  for_each_range(launch_of(context), kCount, 1, [&](int64_t begin, int64_t end, int worker) {
    done += end - begin;
    if (worker != 0) return;
    by_stalled += end - begin;
    CHECK(eventually([&] { return done == kCount; }));
  });
  CHECK(by_stalled <= kCount / context.threads / 2);
}

TEST_CASE("claims: others take the share of a stalled worker") {
  std::vector<Context> contexts{{.threads = 2, .parallel_for = thread_for_each}};
  if (default_threads() > 1) contexts.push_back({.threads = 2});
  for (Context& context : contexts) {
    context.min_work_per_thread = 1;
    check_stalled_worker_is_helped(context);
    CHECK(with_team(context, check_stalled_worker_is_helped).ok());
  }
}

TEST_CASE("claims: every item is run once, and no range is empty or cut below its grain") {
  for (const int threads : {2, 3, 7, 70}) {
    const Context context{
        .threads = threads, .parallel_for = thread_for_each, .min_work_per_thread = 1};
    for (const int64_t count : {1, 5, 64, 1000, 4099}) {
      for (const int64_t grain : {int64_t{1}, int64_t{6}, detail::kOneRangeEach}) {
        std::vector<int> runs(static_cast<size_t>(count));
        std::vector<int> ranges(static_cast<size_t>(threads));
        const auto body = [&](int64_t begin, int64_t end, int worker) {
          CHECK(end - begin >= std::clamp<int64_t>(count / threads, 1, grain));
          ++ranges.at(static_cast<size_t>(worker));
          while (begin < end) ++runs.at(static_cast<size_t>(begin++));
        };
        for_each_range(launch_of(context), count, 1, body, grain);
        CHECK(std::ranges::count(runs, 1) == count);
        if (grain == detail::kOneRangeEach) CHECK(std::ranges::max(ranges) == 1);
      }
    }
  }
}

}  // namespace
}  // namespace lastbit::test
