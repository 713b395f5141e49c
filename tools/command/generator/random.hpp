#pragma once

#include <cstdint>
#include <string_view>

namespace lastbit::cases {

/// SplitMix64, for the cases, the benchmark and the tests: a seed gives the same values everywhere.
/// Each tensor has a stream of its own, so adding an input changes no other.
class Random {
 public:
  explicit Random(int64_t seed, std::string_view stream = {})
      : state_(static_cast<uint64_t>(seed)) {
    for (const char letter : stream) state_ = next() ^ static_cast<unsigned char>(letter);
  }

  uint64_t next() {
    uint64_t mixed = state_ += 0x9E3779B97F4A7C15;
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB;
    return mixed ^ (mixed >> 31);
  }
  int64_t below(int64_t limit) {
    return static_cast<int64_t>(next() % static_cast<uint64_t>(limit));
  }
  /// In [0, 1).
  float uniform() { return static_cast<float>(static_cast<int32_t>(next() >> 40)) * 0x1p-24F; }
  /// A bell curve within (-4, 4) with a deviation of 1.15: the sum of four uniform values.
  float bell() {
    int64_t sum = -(int64_t{1} << 33);
    for (int draw = 0; draw < 2; ++draw) {
      const uint64_t bits = next();
      sum += static_cast<int64_t>((bits >> 32) + (bits & 0xFFFFFFFF));
    }
    return static_cast<float>(static_cast<double>(sum) * 0x1p-31);
  }

 private:
  uint64_t state_;
};

}  // namespace lastbit::cases
