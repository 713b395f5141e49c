// Calls that overlap in time. `tools/dev races` runs these under ThreadSanitizer.

#include <latch>
#include <thread>

#include "core/calls.hpp"
#include "lastbit/self_test.hpp"

namespace lastbit::test {
namespace {

constexpr int kCallers = 3;

/// Calls work(caller) on a thread for each caller, all at once.
template <class Work>
void at_once(const Work& work) {
  std::latch ready(kCallers);
  std::vector<std::jthread> threads;
  threads.reserve(kCallers);
  for (int caller = 0; caller < kCallers; ++caller) {
    threads.emplace_back([&, caller] {
      ready.arrive_and_wait();
      work(caller);
    });
  }
}

// First in the file, so that the tables which are built on first use are raced for.
TEST_CASE("concurrency: the first calls of a process may come from several threads") {
  std::vector<Status> statuses(kCallers);
  at_once([&](int caller) { statuses[caller] = self_test(); });
  for (const Status& status : statuses) CHECK_OK(status);
}

TEST_CASE("concurrency: calls from several threads do not disturb each other") {
  for_each_generated_call(3, [](const Call& call, Source& /*source*/) {
    std::vector<Sample> samples;
    const Sample expected = result_of(call);
    for (const Setting& setting : all_settings()) {
      INFO(setting.name);
      samples = {Sample(call), Sample(call), Sample(call)};
      std::vector<Status> statuses(kCallers);
      at_once([&](int caller) { statuses[caller] = run(samples[caller].call, setting); });
      for (int caller = 0; caller < kCallers; ++caller) {
        CHECK_OK(statuses[caller]);
        CHECK_OK(outputs_fault(samples[caller].call, expected.call));
      }
    }
  });
}

}  // namespace
}  // namespace lastbit::test
