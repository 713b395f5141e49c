#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace lastbit::bench {

/// Repeated in place, rounded rotations and decays end in subnormals. This many calls stay far off.
inline constexpr int64_t kMostCallsInARow = 256;

struct Contender {
  /// Does the work this many times.
  std::function<void(int64_t)> repeat;
  /// Optional: runs outside the timing, before each sample and every `kMostCallsInARow` calls.
  std::function<void()> prepare{};
};

template <class Work>
Contender repeated(Work work) {
  return {[work](int64_t count) {
    while (count-- > 0) work();
  }};
}

/// A contender evicts the one before it from the caches. Rows that would fit there are `rewarmed`
/// by a call that is not timed.
enum class Caches : uint8_t { as_left, rewarmed };

/// The median time of one call of each contender. They take turns, a sample each, for about
/// `seconds` in all and at least three rounds. The caller has warmed them up.
std::vector<double> median_seconds(const std::vector<Contender>& contenders, double seconds,
                                   Caches caches);

}  // namespace lastbit::bench
