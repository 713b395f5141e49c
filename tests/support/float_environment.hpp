#pragma once

#include <cfenv>

namespace lastbit::test {

/// Puts the calling thread in another rounding mode and, on x86-64 and AArch64, makes it flush
/// subnormals, for as long as it lives.
class FloatEnvironment {
 public:
  FloatEnvironment(int rounding, bool flush);
  ~FloatEnvironment() { std::fesetenv(&saved_); }
  FloatEnvironment(const FloatEnvironment&) = delete;
  FloatEnvironment& operator=(const FloatEnvironment&) = delete;

  /// Whether arithmetic still behaves as it did on construction.
  bool holds() const;

 private:
  std::fenv_t saved_{};
  int behaviour_;
};

}  // namespace lastbit::test
