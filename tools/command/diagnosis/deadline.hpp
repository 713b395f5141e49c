#pragma once

#include <chrono>

namespace lastbit::cases {

/// Thrown by work that has used up its steps, its time or its memory.
struct Exhausted {};

class Deadline {
 public:
  explicit Deadline(double seconds) : end_(now() + seconds) {}

  double seconds_left() const { return end_ - now(); }
  bool has_passed() const { return seconds_left() <= 0; }
  void check() const {
    if (has_passed()) throw Exhausted{};
  }
  /// An earlier one, after that part of the time that is left.
  Deadline share(double part) const { return Deadline(part * seconds_left()); }

  /// In seconds.
  static double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
  }

 private:
  double end_;
};

}  // namespace lastbit::cases
